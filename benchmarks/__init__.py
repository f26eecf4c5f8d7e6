"""The asv suite. It uses only the public interface, so that it runs against any commit."""
