"""Findings and summaries as text, JSON, JUnit, SARIF, Markdown and HTML."""
