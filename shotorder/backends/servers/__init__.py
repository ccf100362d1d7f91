"""A model that vLLM or llama.cpp serves, scored from our token ids."""
