"""Lets a proxy cut a long conversation's oldest turns: sees that they are stored, and keeps the cut."""
