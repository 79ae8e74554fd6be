"""QuPath's projects and QuPath itself. Importing any of this starts no JVM."""
