"""There are no models, but `migrate` sends its signals only for apps that have this module."""
