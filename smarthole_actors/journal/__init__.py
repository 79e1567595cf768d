"""What the runtime must not forget: mail, transcripts, deadlines and owed jobs."""
