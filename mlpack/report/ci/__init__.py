"""Reports for CI systems: JUnit, SARIF and annotations."""
