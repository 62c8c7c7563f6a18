"""The HTML report's charts, as SVG."""
