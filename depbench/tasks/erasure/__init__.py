"""Tasks for losses: remove s from x while moving x as little as possible. Each knows the least error that can do so."""
