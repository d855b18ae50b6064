"""The refiner: the one actor that changes H."""
