"""The published records of the suites whose reports set them beside a user's own method."""
