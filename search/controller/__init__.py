"""Deciding what runs next and what each report means."""
