version: 1
title: Any training run

rules:
  - id: order.length_trend
    title: Length does not predict when a sample is seen
    description: Looks for a warm-up, or long stretches of the run that differ in length. Each --covariate is judged the same way.
    check: length_over_time
    thresholds:
      chance: 1.0e-5     # of a false failure in one experiment. Its root is that of a false warning
      rank_share: 0.003  # the least effect: the share of the variation in length that time explains
    severity: fail
    applies: &random_lengths
      divisions: [closed]
      # The DLRMs' references read in a fixed order, and RNN-T's and GNMT's bucket by length.
      except_benchmarks: [dlrm_dcnv2, dlrmv4, rnnt, gnmt]
    source: &order_source mlpack, after MLPerf Training rules, Training Data Order
    standing: practice
    remedy: Shuffle all packs after packing, with a fresh seed for each run.
    examples:
      pass: Packs are made offline, and permuted for each run.
      fail: The packer's output, sorted by length, is read straight through.

  - id: order.length_groups
    title: The samples of a step are no more alike in length than chance allows
    description: Looks at single steps, and at stretches of 2, 4, 8 and more.
    check: length_within_steps
    thresholds: {chance: 1.0e-5, rank_share: 0.003}  # as in order.length_trend
    severity: fail
    applies: *random_lengths
    source: *order_source
    standing: practice
    remedy: Do not bucket or sort by length; pack instead, and shuffle the packs.
    examples:
      pass: A shuffled stream is packed as it comes.
      fail: Batches are cut from sorted data, and only the batches are shuffled.

  - id: order.length_choice
    title: A run sees the lengths that the data set has
    description: Needs --source or --packed, and gives no finding without them.
    check: lengths_as_stored
    thresholds: {chance: 1.0e-5, rank_share: 0.003}  # as in order.length_trend
    severity: fail
    applies: *random_lengths
    source: *order_source
    standing: practice
    remedy: Give every sample the same chance, whatever its length.
    examples:
      pass: A run that stops at 4% has the data set's mix of lengths.
      fail: Short samples are half again as likely to be drawn.

  - id: order.cut_off
    title: Sequences over some length are not dropped or truncated without a word
    description: The rules allow a clean cut-off, so the other rules judge the data that it leaves. Needs --source or --packed.
    check: no_cut_off
    severity: warn
    source: mlpack, after MLPerf Training rules, Data Representation
    standing: practice
    remedy: Say in the submission at which length the data is cut off.
    examples:
      pass: The runs see sequences of every length.
      fail: No run sees a sequence of 512 tokens, though a fifth of the data has that length.

  - id: order.relabelled
    title: An id has one length in all runs and epochs
    check: steady_lengths
    severity: warn
    applies: {divisions: [closed]}
    source: mlpack
    standing: practice
    remedy: Trace each sample's place in the data set. If augmentation changes lengths, say so.
    examples:
      pass: Sample 7 has 120 tokens in every run.
      fail: It has 120 in one run, and 480 in another.

  - id: order.distinct
    title: No two runs or epochs have the same order
    description: Exact. It compares the sets of samples seen by the end of each step, and the lengths in each step.
    check: distinct_orders
    thresholds: {chance: 1.0e-9}
    severity: fail
    applies: &random_order
      divisions: [closed]
      except_benchmarks: [dlrm_dcnv2, dlrmv4]
    source: *order_source
    standing: practice
    remedy: Draw a fresh seed for each run, and derive each epoch's order from the pair (seed, epoch).
    examples:
      pass: Each run draws its seed from the system.
      fail: Two runs are both started with seed 42.

  - id: order.predictable
    title: A sample's place in one run does not predict its place in another, or in another epoch
    description: Catches copies that are reversed, rotated, strided, jittered or partly reshuffled. Short runs that may pick files are left to order.overlap.
    check: unpredictable
    thresholds:
      chance: 1.0e-5
      share: 0.03  # the least effect: the share of a pass that agrees with another
    severity: fail
    applies: *random_order
    source: *order_source
    standing: practice
    remedy: Permute all packs, or a few hundred shards, afresh for each run and epoch; do not derive one order from another.
    examples:
      pass: Two runs of the reference happen to open one file of 500 at the same time.
      fail: Every run reads the files in one order, through a shuffle buffer.

  - id: order.blocks
    title: What stays together from run to run is much smaller than the data set
    check: small_blocks
    thresholds:
      block: 0.035  # the largest, as a share of the data
    severity: fail
    applies: *random_order
    source: *order_source
    standing: practice
    remedy: Shuffle packs, or at least hundreds of files.
    examples:
      pass: 500 files are shuffled, and each is read through.
      fail: Ten files are shuffled, and each is read through.

  - id: order.overlap
    title: Runs do not start, or stop early, on the same part of the data
    check: different_samples
    thresholds:
      chance: 1.0e-5
      excess: 0.1  # the least effect: the overlap beyond chance, as a share of what chance gives
    severity: fail
    applies: *random_order
    source: *order_source
    standing: practice
    remedy: Shuffle the whole data set, or at least the whole file list, before the run takes its part.
    examples:
      pass: Two runs that each see 2% of the data share about 2% of their samples.
      fail: Every run shuffles only the first few files.

  - id: order.file_order
    title: A file's place in the list does not predict whether or when it is read
    description: Needs a file column, or ids that are places, and gives no finding without them.
    check: shuffled_files
    thresholds:
      chance: 1.0e-5
      share: 0.12  # the least effect: the strength of a wave along the stored data
    severity: fail
    applies: *random_order
    source: *order_source
    standing: practice
    remedy: Permute the whole list of files in each run. A buffer, such as WebDataset's shardshuffle, starts near its head.
    examples:
      pass: The list of 500 files is permuted, and each file is read from its head.
      fail: The list goes through a buffer of 100 files, so a short run reads only from its head.

  - id: order.fixed
    title: Where the reference's order is fixed, all runs share one order
    check: same_order
    severity: fail
    applies: {divisions: [closed], benchmarks: [dlrm_dcnv2, dlrmv4]}
    source: *order_source
    standing: practice
    remedy: Read the data in its stored order, with no shuffling.
    examples:
      pass: Every DLRMv2 run reads the data straight through.
      fail: Each DLRMv2 run shuffles the data.

  - id: order.evaluation
    title: Evaluation reads its data in the reference's order
    check: evaluation_order
    severity: fail
    # R-GAT's reference evaluates in random order. Its logs say gnn before v5.0.
    applies: {divisions: [closed], except_benchmarks: [rgat, gnn]}
    source: *order_source
    standing: practice
    remedy: Do not shuffle or sort the evaluation data.
    examples:
      pass: Each rank reads its share of the evaluation set in stored order.
      fail: The evaluation set is sorted by length.

  - id: order.planned
    title: The trace shows what a run consumed
    description: Beside logs, a planned order is set aside, so that the other rules skip.
    check: consumed
    severity: warn
    source: mlpack
    standing: practice
    remedy: Record the real run, for example with mlpack.TraceRecorder.
    examples:
      pass: The training loop records each step.
      fail: The trace was written by `mlpack order`.

  - id: order.blend
    title: A blend's mix holds all through the run
    description: Needs several --packed. It looks at stretches of 1, 2, 4 and more steps.
    check: steady_mix
    thresholds:
      tolerance: 0.05  # of a set's share, or of the others' if that is smaller
      chance: 1.0e-6   # of a false alarm, where the loader draws its sets at random
    severity: fail
    applies: *random_order
    source: *order_source
    standing: practice
    remedy: Interleave the sets. Waive this rule if the weights change on purpose.
    examples:
      pass: Seven packs of every ten are from the first set.
      fail: One set is read to its end, and then the other.

  - id: coverage.shares
    title: Each set of a blend has its declared share of the packs
    description: Needs several --packed, and --weights.
    check: declared_shares
    thresholds: {tolerance: 0.02, chance: 1.0e-6}  # as in order.blend
    severity: fail
    source: mlpack
    standing: practice
    remedy: Give the weights that the run used, in the order of --packed. They count packs, not tokens.
    examples:
      pass: The weights are 0.7 and 0.3, and so are the shares.
      fail: Each set has half the packs.

  - id: coverage.repeated
    title: No sample is repeated within an epoch
    description: Repeats that only pad an epoch's last or first batch are allowed. With an offset column, so are the pieces of one document.
    check: no_repeats
    severity: fail
    source: *order_source
    standing: practice
    remedy: Draw without replacement, give each rank and worker its own share, and restore the loader's state when a run resumes. If the run blends several sets, give each as --packed.
    examples:
      pass: DistributedSampler pads the last batch with three repeats.
      fail: Two ranks read the same shard.

  - id: coverage.missing
    title: No sample is missing from a finished epoch
    description: An epoch is finished once a later one appears, or if --epochs declares it. Without --epochs, a last epoch that lacks less than a step gives a warning.
    check: none_missing
    thresholds: {droppable_steps: 0}  # an epoch may lack less than this many steps' worth
    severity: fail
    applies: {except_benchmarks: [dlrm_dcnv2]}
    source: *order_source
    standing: practice
    remedy: Serve every sample once in each epoch, and trace every rank.
    examples:
      pass: The last step of each epoch is short.
      fail: The loader has drop_last=True.

  - id: coverage.missing_beyond_tail
    title: No more than the last batch is missing from a finished epoch
    check: none_missing
    thresholds: {droppable_steps: 1}
    severity: fail
    applies: {benchmarks: [dlrm_dcnv2]}
    source: *order_source
    standing: practice
    remedy: Drop no more than the last partial batch.
    examples:
      pass: DLRMv2 drops its last partial batch.
      fail: DLRMv2 leaves out a whole file.

  - id: coverage.unknown
    title: Every traced id belongs to the data set
    check: known_ids
    severity: fail
    source: *order_source
    standing: practice
    remedy: Check --samples or --packed, and that no other data is mixed in.
    examples:
      pass: The ids of 1,000 samples run from 0 to 999.
      fail: The trace also has id 5,000.

  - id: coverage.packs
    title: Each traced pack is a real pack, whole
    check: whole_packs
    severity: fail
    source: mlpack
    standing: practice
    remedy: Trace every sequence of each pack, and give the packed data that the run read.
    examples:
      pass: A pack's three sequences are in one step, on one rank.
      fail: One of them is in the next step.

  - id: coverage.steps
    title: The trace has every step
    check: unbroken_steps
    severity: warn
    source: mlpack
    standing: practice
    remedy: Record every optimizer step.
    examples:
      pass: The steps are 0 to 99.
      fail: Steps 40 to 59 are absent, or only every tenth step is there.

  - id: coverage.ranks
    title: The trace has every rank
    description: Needs a rank column.
    check: all_ranks
    severity: warn
    source: mlpack
    standing: practice
    remedy: Record every data-parallel rank, counted from 0.
    examples:
      pass: The ranks are 0 to 3.
      fail: They are 0, 1 and 3.

  - id: coverage.epochs
    title: Each epoch ends before the next begins
    description: Megatron shuffles its epochs together, so they are judged as one block.
    check: separate_epochs
    severity: warn
    source: *order_source
    standing: practice
    remedy: Say in the submission that the epochs are shuffled together, or train for at most one.
    examples:
      pass: Megatron's index holds each document once.
      fail: It holds each three times, in one shuffle.

  - id: coverage.evaluation
    title: Each evaluation sees every sample once
    check: whole_evaluation
    severity: fail
    source: *order_source
    standing: practice
    remedy: Evaluate on the whole set, with the last batch short or padded.
    examples:
      pass: Each evaluation sees all 10,000 examples.
      fail: The last 16 are dropped.

  - id: batch.size
    title: The declared batch size is the mean number of samples in a full step
    check: declared_size
    thresholds:
      tolerance: 0.01
      standard_errors: 4  # of sampling noise that are allowed on top
      most_noise: 0.05    # beyond this, the trace is too short to tell
    severity: fail
    source: &batch_source MLPerf Training committee practice, from the review of training_policies pull request 448
    standing: practice
    remedy: Declare the batch size in samples, and derive the schedules from that.
    examples:
      pass: 384 packs of 1.996 sequences are declared as 768.
      fail: 384 packs of 1.925 sequences are declared as 768, or as 384.

  - id: batch.factor
    title: A factor of 2 is claimed only for NNLSHP
    check: factor_of_two
    thresholds: {tolerance: 0.001}
    severity: warn
    source: *batch_source
    standing: practice
    remedy: &factor_remedy Pack with --algo nnlshp, or ask the committee.
    examples:
      pass: Data packed by nnlshp is declared at twice the packs in a step.
      fail: Data packed by lpfhp is.

  - id: pack.checksums
    title: Every file matches its checksum
    check: checksums
    severity: fail
    source: mlpack
    standing: practice
    remedy: &repack Restore the folder from a copy, or pack the data again.
    examples:
      pass: The folder is as `mlpack pack` left it.
      fail: One shard was rewritten, removed or added.

  - id: pack.manifest
    title: The manifest and metadata agree with a recount
    check: stated_figures
    thresholds: {tolerance: 0.01}
    severity: fail
    source: mlpack
    standing: practice
    remedy: *repack
    examples:
      pass: The manifest counts 1,930 packs, and so does the audit.
      fail: Its ratio was edited.

  - id: pack.limits
    title: No pack is over its limits
    check: within_limits
    severity: fail
    source: mlpack
    standing: practice
    remedy: Pack the data again. If the limits are wrong, give `mlpack audit` the true ones.
    examples:
      pass: The fullest pack has 512 tokens.
      fail: One has 513.

  - id: pack.sound
    title: Each pack agrees with its lengths
    description: "Lengths sum to the tokens, [CLS] and [SEP] are in place, masked positions lie in their own sequence, and position ids restart."
    check: sound
    severity: fail
    source: mlpack
    standing: practice
    remedy: Pack the data again from its source; a trainer would mix up these sequences.
    examples:
      pass: Lengths 200 and 300 describe 500 tokens, with a [SEP] at 199 and 499.
      fail: One length is off by one.

  - id: pack.ids
    title: Every sample id appears once
    check: every_id_once
    severity: fail
    source: *order_source
    standing: practice
    remedy: *repack
    examples:
      pass: The ids are 0 to 4,313, once each.
      fail: A pack was removed.

  - id: pack.disclosed
    title: Truncated and dropped sequences are disclosed
    description: Disclosed changes, and generated data, give a warning so that a reviewer sees them.
    check: changes_disclosed
    severity: fail
    source: mlpack, after MLPerf Training rules, Data Representation
    standing: practice
    remedy: Say in the submission how the data differs from the reference's.
    examples:
      pass: No sequence was over the limit.
      fail: The content differs from the source, and the manifest counts no change.

  - id: pack.claim
    title: The claimed ratio is the measured one
    check: claimed_ratio
    thresholds: {tolerance: 0.01}
    severity: fail
    source: *batch_source
    standing: practice
    remedy: Report the measured ratio.
    examples:
      pass: 2.22 is claimed for 4,314 sequences in 1,944 packs.
      fail: 2.0 is.

  - id: pack.bound
    title: The claimed ratio is possible
    check: possible_ratio
    thresholds: {tolerance: 0.01}
    severity: fail
    source: mlpack
    standing: practice
    remedy: Report the measured ratio; no packer can reach the claimed one.
    examples:
      pass: 2.22 is claimed where 2.266 is the most.
      fail: 2.5 is.

  - id: pack.factor
    title: A ratio of 2 is claimed only for NNLSHP
    check: claimed_factor_of_two
    thresholds: {tolerance: 0.001}
    severity: warn
    source: *batch_source
    standing: practice
    remedy: *factor_remedy
    examples:
      pass: The claim is 2, and the manifest says nnlshp.
      fail: It says first-fit.

  - id: pack.content
    title: Every sequence of the source is there exactly once, intact
    check: same_content
    severity: fail
    source: *order_source
    standing: practice
    remedy: Pack the data again. If long sequences were cut or dropped on purpose, say so with --too-long.
    examples:
      pass: Both sides hold the same sequences, in any order and format.
      fail: One token was changed.

  - id: pack.targets
    title: Some token is a target
    description: For packs with labels or a loss mask. Without a target, the loss is 0 and nothing is learnt.
    check: has_targets
    severity: warn
    source: mlpack
    standing: practice
    remedy: Correct the labels or the mask. A chat template without generation marks gives a mask of zeros.
    examples:
      pass: The answers are targets.
      fail: assistant_masks is 0 throughout.

  - id: pack.copies
    title: No shard is a copy of another
    description: Without a source, single repeated sequences give a warning.
    check: no_copies
    severity: fail
    source: *order_source
    standing: practice
    remedy: Remove the copy.
    examples:
      pass: All shards differ.
      fail: part_00001 is a copy of part_00000.

  - id: pack.source_copies
    title: No file of the source is a copy of another
    description: The packs can match such a source, and a run still sees its rows more than once per epoch.
    check: no_source_copies
    severity: warn
    source: *order_source
    standing: practice
    remedy: Remove the copy from the source, and pack again.
    examples:
      pass: All files of the source differ.
      fail: part-1.jsonl holds the rows of part-0.jsonl.

  - id: pack.stored_order
    title: The packs are not stored in order of length or recipe
    check: stored_order
    thresholds: {chance: 1.0e-5, rank_share: 0.003}  # as in order.length_trend
    severity: warn
    source: *order_source
    standing: practice
    remedy: Shuffle the packs over all files. A loader that shuffles only files, or a small buffer, keeps this order.
    examples:
      pass: The packs were shuffled before they were dealt to files.
      fail: Each file holds one recipe.
