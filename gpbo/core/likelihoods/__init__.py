"""How a value arises from the latent function, behind one `interface`."""
