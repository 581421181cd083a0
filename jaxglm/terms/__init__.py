"""What a term or a variable does: tests by refitting, profile intervals, effects and margins."""
