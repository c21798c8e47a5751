"""Language models, quantised and with their cache as state, beside llama.cpp."""
