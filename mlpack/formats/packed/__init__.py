"""The ways in which trainers store packs.

Each member of `choices.FormatName` has one module here, which defines `FORMAT`.
"""
