"""What the two studies and their textbook modules stand on."""
