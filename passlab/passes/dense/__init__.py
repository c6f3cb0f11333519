"""Matrix products, convolutions and attention: one template of packed panels and register tiles."""
