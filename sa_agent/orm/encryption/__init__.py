"""A mapped row's keys, and keeping the app's updates from losing them."""
