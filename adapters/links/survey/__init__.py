"""What `sonograde inspect` learns by listening to a link."""
