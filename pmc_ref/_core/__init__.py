"""Plumbing that every part needs: arguments, users' functions, workers and linear algebra."""
