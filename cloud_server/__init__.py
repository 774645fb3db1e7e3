"""The cloud process: global rounds, evaluation and the published model."""
