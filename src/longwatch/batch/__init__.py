"""Extraction from many documents over Message Batches, with every input accounted for."""
