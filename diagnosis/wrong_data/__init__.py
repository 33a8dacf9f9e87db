"""Tests suspected causes of wrong data, measures their harm, and prepares their fixes."""
