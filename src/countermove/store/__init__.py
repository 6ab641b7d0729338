"""Runs on disk: what identifies one, and the finished work that lets it resume."""
