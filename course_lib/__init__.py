"""The library under the object-centric learning course."""
