"""How far ahead a path reaches, as in UniAD and VAD."""

STEPS, STEP_SECONDS = 6, 0.5
