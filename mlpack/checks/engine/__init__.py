"""Rule files, waivers and findings: all that no family of rules owns."""
