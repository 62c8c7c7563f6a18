"""What an honest loader may do. MLPerf's reference shuffles 500 files, and reads 8 side by side."""

FILES = 500
OPEN_FILES = 8
FEWEST_UNSEEN_FILES = 250  # where a trace does not show them
LARGEST_BLOCK = 0.035  # of the data. A larger one widens no limit

# Each open file is read from its head, so two runs that both open it agree on it. With 32 input
# pipelines, the reference has half of its files open at once.
MOST_FILES_OPEN = 0.75
# Two epochs then agree by about that share squared. The ends of large files always come late, too.
UNSEEN_AGREEMENT = 0.35
USUAL_UNSEEN_AGREEMENT = 0.07

# A shuffle is even over files and not over ids, and those at one end may be four times as large.
LEAN_BY_FILE_SIZES = 0.25
FILE_SHARE = 0.3  # of the variation in length that the file may explain
SORTED_FILE_SHARE = 0.65  # files that explain less may be domains that the loader mixes evenly

# An online packer reorders sequences within its window. It starts empty, and ends by flushing.
PACKER_SHARE = 0.03  # of the variation in length
PACKER_WINDOW = 2000  # sequences
PACKER_EDGE = 0.02  # of an epoch, at each end
START_SHIFT = 0.3  # of the first steps, in standard deviations of rank
