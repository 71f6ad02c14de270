"""Small helpers that know nothing about plugins."""
