"""Generated scenes, dataset readers and the feature cache."""
