"""A trained model applied to photos and videos of any size."""
