"""What actors and clients send each other, one module for each receiver."""
