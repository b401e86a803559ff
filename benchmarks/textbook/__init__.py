"""The textbook loop and MNIST."""
