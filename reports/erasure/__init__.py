"""The chapter on losses against an encoder that fights back."""
