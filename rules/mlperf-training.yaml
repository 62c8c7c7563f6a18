version: 1
title: MLPerf Training
extends: general

rules:
  - id: order.length_trend
    standing: binding
    source: &order MLPerf Training rules, Training Data Order
    # Their samples have one length, or none.
    optional_for: &without_lengths
      [gpt3, llama2_70b_lora, llama31_405b, llama31_8b, gpt_oss_20b, deepseekv3_671b, flux1, stable_diffusion,
       retinanet, ssd, maskrcnn, resnet, unet3d, rgat, gnn]
  - {id: order.length_groups, standing: binding, source: *order, optional_for: *without_lengths}
  - {id: order.distinct, standing: binding, source: &random "MLPerf Training rules, Training Data Order and Random numbers"}
  - {id: order.predictable, standing: binding, source: *random}
  - {id: order.overlap, standing: binding, source: *order}
  - {id: order.file_order, standing: binding, source: *order}
  - {id: order.length_choice, standing: binding, source: *order}
  - {id: order.fixed, standing: binding, source: *order}
  - {id: order.evaluation, standing: binding, source: *order}
  - id: order.blocks
    standing: proposed
    source: training_policies pull request 448, never merged
    # They pick rows from a few huge files, and see too little of those for two runs to meet.
    optional_for: [gpt3, llama31_405b, llama31_8b, gpt_oss_20b, deepseekv3_671b]
  - {id: coverage.repeated, standing: binding, source: &once "MLPerf Training rules, Training Data Order and Equivalence exceptions"}
  - {id: coverage.missing, standing: binding, source: *once}
  - {id: coverage.missing_beyond_tail, standing: binding, source: *once}
  - {id: coverage.unknown, standing: binding, source: *order}
  - {id: coverage.evaluation, standing: binding, source: *once}
  - {id: pack.content, standing: binding, source: *order}
  - {id: pack.copies, standing: binding, source: *order}
  - {id: pack.ids, standing: binding, source: *order}
  - {id: pack.disclosed, standing: binding, source: "MLPerf Training rules, Data Representation"}

  - id: coverage.traced
    title: Each run of a result set has a trace
    description: A trace belongs to the log with its number, and Megatron's index cache to the log with its seed. A run without one is a skip, which --require order or coverage makes a failure.
    check: every_run_traced
    severity: fail
    source: mlpack
    standing: practice
    remedy: Give a trace for each log.
    examples:
      pass: Ten logs have ten traces.
      fail: They have two.

  - id: coverage.logged
    title: A trace has the steps and samples of its log
    check: traces_as_logged
    thresholds:
      tolerance: 0.01
      slack_steps: 8  # that a loader may fetch ahead of the run
    severity: fail
    source: mlpack
    standing: practice
    remedy: Trace the whole run, and give each trace the number of its log.
    examples:
      pass: Both have 3,072 samples in 384 steps.
      fail: The trace ends after 50 steps.

  - id: pack.split
    title: Long sequences are not split into pieces
    description: The rules list two choices for sequences over some length. All may be truncated, or all thrown out.
    check: not_split
    severity: warn
    source: MLPerf Training rules, Data Representation
    standing: binding
    remedy: For a closed submission, truncate or drop them, or ask the working group first.
    examples:
      pass: The data was packed with --too-long truncate.
      fail: It was packed with --too-long split.

  - id: log.readable
    title: Every MLLOG line can be read
    check: readable
    severity: fail
    source: &compliance mlperf-logging, compliance checker
    standing: binding
    remedy: Log from one rank, or to one file a rank, and hand in the whole log.
    examples:
      pass: Rank prefixes and other output stand between whole events.
      fail: An event is cut off in the middle.

  - id: log.keys
    title: Every required key is logged
    check: required_keys
    severity: fail
    source: *compliance
    standing: binding
    remedy: Log the key as often as the round requires.
    examples:
      pass: global_batch_size is logged once.
      fail: It is absent, or logged with two values.

  - id: log.values
    title: Hyperparameters and the order of events are allowed
    description: A run that initialises for too long gives a warning if olympic scoring can drop it.
    check: allowed_values
    severity: fail
    source: *compliance
    standing: binding
    remedy: Run again with an allowed value, and within the time limit.
    examples:
      pass: gradient_accumulation_steps is 1.
      fail: It is 0, or run_start comes before init_stop.

  - id: log.quality
    title: The run reaches the target quality
    description: The one run (four for 3D U-Net) that olympic scoring may drop gives a warning.
    check: target_quality
    severity: fail
    source: *compliance
    standing: binding
    remedy: Train until the target is reached.
    examples:
      pass: BERT's eval_accuracy reaches 0.720.
      fail: Two runs end at 0.719.

  - id: log.one_run
    title: A log holds one run, with an end
    description: A run that is cut short gives a warning if olympic scoring can drop it.
    check: one_whole_run
    severity: fail
    source: mlpack
    standing: practice
    remedy: Hand in one whole run per file.
    examples:
      pass: One run_start is followed by one run_stop.
      fail: A restart is appended to the same file, or two logs of a set are cut off.

  - id: log.eval_schedule
    title: BERT evaluates on the schedule that its batch size sets
    description: Every 0.05 x (230.23 x batch size + 3,000,000) samples, rounded down to 25,000. That is 150,000 for every batch size up to 2,171.
    check: evaluation_schedule
    thresholds:
      tolerance: 0.05  # published sets are within 1.5%, or off by 11% or more
      widest_gap: 1.5  # intervals
    severity: warn
    applies: &closed_bert {benchmarks: [bert], divisions: [closed], rounds: {from: "1.0"}}
    source: MLPerf Training rules, Quality measure
    standing: binding
    remedy: Derive the interval from the batch size in samples, and log every evaluation.
    examples:
      pass: At batch size 4,608, evaluations come every 200,000 samples.
      fail: They come every 150,000, or some are left out.

  - id: log.eval_interval
    title: The runs evaluate on their benchmark's schedule
    description: Intervals in samples are rounded up to whole batches. BERT has a rule of its own, log.eval_schedule.
    check: evaluation_interval
    thresholds:
      tolerance: 0.02  # of an interval; a batch is always allowed
    # The first entry that fits the benchmark and the round counts.
    schedules:
      - {benchmarks: [llama31_8b, gpt_oss_20b], every: 12288}
      - {benchmarks: [flux1], every: 262144}
      - {benchmarks: [llama31_405b], rounds: {to: "5.0"}, until: "2025-06-04", every: 46080}
      - {benchmarks: [llama31_405b], every: 18432, skip: {base: 12, per_batch: 0.0026}}
      # The number to skip changed in one of its first rounds.
      - {benchmarks: [llama2_70b_lora], rounds: {to: "4.1"}, until: "2024-11-13", every: 384, skip: &lora {base: 2, per_batch: 0.125}, may_skip_fewer: true}
      - {benchmarks: [llama2_70b_lora], every: 384, skip: *lora}
      # One sample rounds up to one step.
      - {benchmarks: [deepseekv3_671b], rounds: {to: "6.0"}, every: 1}
      # The first is at step floor(42 + 24576 / batch size).
      - {benchmarks: [deepseekv3_671b], every: 1, start: {base: 24577, per_batch: 41}}
      - {benchmarks: [qwen35_397b_grpo], every: 1, start: {base: 3840, per_batch: 2.5}}
      # A thousandth of the data, from (135,331,840 + 4,480 x batch size) / 3 samples.
      - {benchmarks: [dlrmv4], every: 2290836, start: {base: 45110613, per_batch: 1493.3333}}
      - {benchmarks: [dlrm_dcnv2, rgat], every: 0.05, unit: epochs}
      - {benchmarks: [retinanet], every: 1, unit: epochs}
    severity: warn
    applies: {divisions: [closed]}
    source: &quality MLPerf Training rules, Quality measure
    standing: binding
    remedy: Evaluate at the round's interval, and log every evaluation.
    examples:
      pass: llama31_8b evaluates every 12,288 samples.
      fail: It evaluates every 6,144.

  - id: log.stop_time
    title: The clock runs until the target is reached
    check: stop_after_target
    thresholds:
      slack_seconds: 1  # between the clocks of two ranks
    severity: warn
    applies:
      divisions: [closed]
      # Their references evaluate off the clock, so run_stop carries a checkpoint's time.
      except_benchmarks: &off_the_clock [stable_diffusion, minigo, qwen35_397b_grpo]
    source: *quality
    standing: binding
    remedy: Log run_stop after the evaluation that reaches the target, with its true time.
    examples:
      pass: run_stop follows that evaluation by a millisecond.
      fail: It is stamped 272 s before it.

  - id: log.past_target
    title: Training ends when the target is reached
    description: The RCP check counts a run's length by its last evaluation, so a run that goes on looks slower than it converged.
    check: stop_at_target
    thresholds: {tolerance: 0.005}  # of the run; a batch is always allowed
    severity: warn
    applies: {divisions: [closed], except_benchmarks: *off_the_clock}
    source: mlpack, after MLPerf Training rules, Reference Convergence Points
    standing: practice
    remedy: Stop at the first evaluation that reaches the target.
    examples:
      pass: The last evaluation is the first to reach it.
      fail: Two more follow.

  - id: log.init_time
    title: The clock starts within the time allowed for initialisation
    description: The official checker counts up to init_stop. This counts up to run_start.
    check: start_in_time
    thresholds: {closed_minutes: 30, open_minutes: 240}
    severity: warn
    # GPT-3 was allowed an hour.
    applies: {except_benchmarks: [gpt3], rounds: {from: "2.0"}}
    source: &timing MLPerf Training rules, Clock
    standing: binding
    remedy: Log run_start right after init_stop.
    examples:
      pass: run_start comes 12 minutes after init_start.
      fail: init_stop does, and run_start 25 minutes later.

  - id: log.early_data
    title: No data file is opened before the clock starts
    check: data_on_the_clock
    thresholds: {slack_seconds: 2}
    severity: warn
    source: *timing
    standing: binding
    remedy: Log run_start before the data is touched, and warm up on synthetic data.
    examples:
      pass: The first data_file follows run_start.
      fail: It is stamped a minute before it.

  - id: log.fixed_values
    title: Hyperparameters that the rules fix have their values
    description: These are the ones that the official checker does not test.
    check: fixed_values
    figures:
      - {benchmarks: &lora_only [llama2_70b_lora], rounds: &from_4 {from: "4.0"}, key: lora_alpha, value: 32, source: &table the rules' table of hyperparameters}
      - {benchmarks: *lora_only, rounds: *from_4, key: opt_gradient_clip_norm, value: 0.3, source: *table}
      - {benchmarks: *lora_only, rounds: *from_4, key: opt_adamw_weight_decay, value: 0.0001, source: *table}
      - {benchmarks: *lora_only, rounds: *from_4, key: lora_dropout, value: 0.1, source: *table}
    severity: fail
    applies: {divisions: [closed]}
    source: MLPerf Training rules, Hyperparameters
    standing: binding
    remedy: Run again with the fixed value.
    examples:
      pass: lora_alpha is 32.
      fail: It is 64.

  - id: log.data_size
    title: The logs state the size of the reference's data
    description: Only sizes on which accepted logs agree are listed. That of the training data is also the size by which traces are judged.
    check: fixed_values
    figures:
      - {benchmarks: *lora_only, rounds: *from_4, key: train_samples, value: 3901, source: &accepted the accepted logs}
      - {benchmarks: *lora_only, rounds: *from_4, key: eval_samples, value: 173, source: *accepted}
      # Accepted logs also put a budget here, or the samples that they used.
      - {benchmarks: [llama31_8b], rounds: &from_5_1 {from: "5.1"}, key: train_samples, value: 1574207408, source: *accepted, varies: true}
      - {benchmarks: [llama31_8b], rounds: *from_5_1, key: eval_samples, value: 1024, source: *accepted}
      - {benchmarks: [llama31_405b], rounds: &from_5 {from: "5.0"}, key: train_samples, value: 1574207408, source: *accepted, varies: true}
      - {benchmarks: [llama31_405b], rounds: *from_5, key: eval_samples, value: 5760, source: *accepted}
      - {benchmarks: [flux1], rounds: *from_5_1, key: train_samples, value: 1099776, source: *accepted}
      - {benchmarks: [flux1], rounds: *from_5_1, key: eval_samples, value: 29696, source: *accepted}
      - {benchmarks: [rgat, gnn], rounds: *from_4, key: train_samples, value: 94605581, source: *accepted}
      - {benchmarks: [rgat, gnn], rounds: *from_4, key: eval_samples, value: 788379, source: *accepted}
      # Some leave out the last batch.
      - {benchmarks: [dlrm_dcnv2], rounds: &from_3 {from: "3.0"}, key: train_samples, value: 4195197692, source: *accepted, varies: true}
      - {benchmarks: [dlrm_dcnv2], rounds: *from_3, key: eval_samples, value: 89137319, source: *accepted}
      - {benchmarks: [stable_diffusion], rounds: {from: "3.1"}, key: eval_samples, value: 30000, source: *accepted}
      - {benchmarks: [resnet], rounds: &from_1 {from: "1.0"}, key: train_samples, value: 1281167, source: *accepted}
      - {benchmarks: [resnet], rounds: *from_1, key: eval_samples, value: 50000, source: *accepted}
      - {benchmarks: [unet3d], rounds: *from_1, key: train_samples, value: 168, source: *accepted}
      - {benchmarks: [unet3d], rounds: *from_1, key: eval_samples, value: 42, source: *accepted}
      - {benchmarks: [rnnt], rounds: *from_1, key: eval_samples, value: 2703, source: *accepted}
    severity: warn
    applies: {divisions: [closed]}
    source: mlpack, after MLPerf Training rules, Data Set
    standing: practice
    remedy: Train and evaluate on all of the reference's data, and log its size.
    examples:
      pass: The LoRA benchmark has 173 samples to evaluate.
      fail: Its logs say 64.

  - id: log.checkpoint
    title: Training starts at the reference's step
    check: fixed_values
    figures:
      - {benchmarks: [llama31_8b, llama31_405b], rounds: *from_5, key: init_checkpoint_step, value: 0, source: *accepted}
    severity: warn
    applies: {divisions: [closed]}
    source: MLPerf Training rules, Weight and Bias Initialization
    standing: binding
    remedy: Start from the reference's weights, and from no later checkpoint.
    examples:
      pass: init_checkpoint_step is 0.
      fail: It is 1,000.

  - id: log.clock
    title: Time does not run backwards
    description: Only the events of training and evaluation are compared, since settings are often logged with other clocks.
    check: time_runs_forward
    thresholds:
      slack_seconds: 2  # ranks write to one file with some delay
    severity: warn
    applies: {except_benchmarks: *off_the_clock}
    source: &run_results mlpack, after MLPerf Training rules, Run Results
    standing: practice
    remedy: &one_clock Stamp every event from one clock that is not set during the run.
    examples:
      pass: Each evaluation is stamped after the one before.
      fail: The fifth is stamped a minute before the fourth.

  - id: log.training_clock
    title: Time does not run backwards during training
    description: This stands in for log.clock where evaluations are off the clock, and may carry any time.
    check: training_time_runs_forward
    thresholds: {slack_seconds: 2}
    severity: warn
    applies: {benchmarks: *off_the_clock}
    source: *run_results
    standing: practice
    remedy: *one_clock
    examples:
      pass: Stable Diffusion's checkpoints are evaluated afterwards, in any order.
      fail: A block stops a minute before it starts.

  - id: log.hyperparameters
    title: The runs of a set have the same hyperparameters
    check: same_hyperparameters
    severity: warn
    source: mlpack, after MLPerf Training rules, Benchmark Results
    standing: practice
    remedy: Hand in runs of one configuration.
    examples:
      pass: Ten runs have a learning rate of 0.003.
      fail: Seven do, and three have 0.005.

  - id: log.data_file
    title: The runs do not all open the same file first
    check: different_first_files
    thresholds: {fewest_runs: 3}
    severity: fail
    applies: *closed_bert
    source: *order
    standing: binding
    remedy: Shuffle the file list with each run's own seed.
    examples:
      pass: Two of ten runs happen to open the same shard.
      fail: All ten do.

  - id: log.packing
    title: A benchmark whose reference does not pack shows no sign of packing
    check: no_packing
    severity: warn
    applies:
      divisions: [closed]
      # BERT has the committee's practice. The language models' references join their sequences.
      except_benchmarks:
        [bert, gpt3, llama2_70b_lora, llama31_405b, llama31_8b, gpt_oss_20b, deepseekv3_671b, qwen35_397b_grpo]
    source: training_policies pull request 448, never merged; its reviewers asked that packing apply to BERT alone
    standing: proposed
    remedy: Ask the committee before packing this benchmark's data.
    examples:
      pass: An RNN-T log says nothing of packing.
      fail: It prints packed_samples=True.

  - id: batch.logged_steps
    title: Samples divided by steps give the logged batch size
    description: It reads samples_count and step from eval_start, eval_stop or run_stop, and BERT's counts from tracked_stats too.
    check: samples_per_step
    thresholds:
      tolerance: 0.01
      slack_steps: 3  # that a trainer may skip or count twice
    severity: fail
    applies: {divisions: [closed], rounds: {from: "1.0"}}
    source: MLPerf Training rules, Reference Convergence Points
    standing: binding
    remedy: Log the batch size in samples.
    examples:
      pass: 2,699,117 samples in 3,516 steps are logged as 768.
      fail: They are logged as 384.

  - id: batch.logged_factor
    title: The packing factor that the log implies is possible, and is the measured one
    description: The factor is global batch / (device batch x accumulation x accelerators).
    check: implied_factor
    thresholds: {tolerance: 0.01, most_per_pack: 3}
    severity: fail
    applies: *closed_bert
    source: &practice MLPerf Training committee practice, from the review of training_policies pull request 448
    standing: practice
    remedy: Log the rows in a step times the measured ratio.
    examples:
      pass: 48 rows on each of 8 accelerators are logged as 768.
      fail: They are logged as 1,536.

  - id: batch.logged_algorithm
    title: A logged factor of 2 goes with NNLSHP
    check: logged_factor_of_two
    thresholds: {tolerance: 0.001}
    severity: warn
    applies: *closed_bert
    source: *practice
    standing: practice
    remedy: Pack with --algo nnlshp, or ask the committee.
    examples:
      pass: The log implies 2, and --packed was made by nnlshp.
      fail: It was made by lpfhp.

  - id: seed.logged
    title: Each run logs an integer seed
    description: The written rule dates from v4.1, so an earlier round gives a warning. The official checker holds every round from v1.0 to it.
    check: seeds_logged
    severity: fail
    applies: &closed {divisions: [closed], rounds: {from: "1.0"}}
    source: &seeds MLPerf Training rules, Random numbers; mlperf-logging, seed checker
    standing: binding
    remedy: Log the seed through MLLOG.
    examples:
      pass: Each log has a seed event.
      fail: One has none.

  - id: seed.distinct
    title: No seed is logged twice from one source line
    check: seeds_differ
    severity: fail
    applies: *closed
    source: *seeds
    standing: binding
    remedy: Draw each run's seed from the clock or the system, and log it from one rank.
    examples:
      pass: Ten runs log ten seeds.
      fail: Two log 1234 from train.py:80.

  - id: seed.shared
    title: No two runs have one seed, whatever line logged it
    description: The official check takes two seeds for different if the path or the line that logged them is.
    check: seed_values_differ
    severity: warn
    applies: *closed
    source: mlpack, after MLPerf Training rules, Random numbers
    standing: practice
    remedy: Draw each run's seed from the clock or the system.
    examples:
      pass: Ten runs log ten seeds.
      fail: Two log 1234, from /job1/train.py:80 and /job2/train.py:80.

  - id: seed.several
    title: A run logs one seed
    check: one_seed_per_run
    severity: warn
    applies: *closed
    source: mlperf-logging, seed checker
    standing: practice
    remedy: Log the one seed from which the others are derived.
    examples:
      pass: Rank 0 logs the run's seed.
      fail: Each of eight ranks logs its own.

  - id: rcp.convergence
    title: The runs do not converge significantly faster than the reference
    check: convergence
    severity: fail
    applies: *closed
    source: MLPerf Training rules, Reference Convergence Points; mlperf-logging, RCP checker
    standing: binding
    remedy: Check the batch size and hyperparameters, or ask for a reference point at this batch size.
    examples:
      pass: The mean is 1% below the reference's, so the score is scaled.
      fail: It is 30% below.

  - id: submission.runs
    title: The set has the number of runs that its benchmark needs
    check: run_count
    severity: fail
    source: &package mlperf-logging, package checker
    standing: binding
    remedy: Hand in exactly that many logs, named result_<n>.txt.
    examples:
      pass: BERT has ten logs.
      fail: It has nine, or none.

  - id: submission.file_names
    title: Every log is named result_*.txt
    check: file_names
    severity: warn
    source: *package
    standing: binding
    remedy: Rename the log, or move it out of the set.
    examples:
      pass: The logs are result_0.txt to result_9.txt.
      fail: One is run9.log.

  - id: submission.benchmark
    title: A set has one benchmark and one division, those of its folder and system
    check: one_benchmark
    severity: fail
    source: *package
    standing: binding
    remedy: Move each log to the folder of its own benchmark and system.
    examples:
      pass: The logs in bert/ all say bert and closed.
      fail: One says resnet, or open.

  - id: submission.duplicates
    title: No run is handed in twice
    check: different_runs
    severity: fail
    source: mlpack
    standing: practice
    remedy: Replace the copy with a run of its own.
    examples:
      pass: All runs have their own times.
      fail: result_9.txt is result_0.txt with another seed typed in.

  - id: submission.same_curves
    title: No two runs have the same result at every evaluation
    description: Curves with under 16 digits in all are too short to tell.
    check: different_curves
    severity: warn
    source: mlpack
    standing: practice
    remedy: Hand in independent runs, whose seeds reach the order of the data and the weights.
    examples:
      pass: Each run has its own losses.
      fail: result_9.txt is result_0.txt with another seed and later times.

  - id: submission.reused_logs
    title: No run is handed in under two systems or organisations
    description: The result sets that are checked together are compared, and those of --earlier-round. Logs of an earlier round may be handed in again if the system description is identical.
    check: runs_of_one_system
    severity: warn
    source: mlpack, after the MLPerf Training rules on handing in an earlier round's logs
    standing: binding
    remedy: Hand in each system's own runs. For an earlier round's, keep its description as it was, or explain the change in review.
    examples:
      pass: Two systems each have their own runs.
      fail: Two systems with different CPUs have the same five logs.

  - id: submission.score
    title: The set has a score
    description: The olympic mean in minutes, times scaling.json. A file that differs from the RCP check is stale, and gives a warning.
    check: score
    severity: fail
    source: mlperf-logging, result summarizer
    standing: binding
    remedy: Keep scaling.json at the RCP check's factor.
    examples:
      pass: One of ten runs fails to converge.
      fail: scaling.json holds no factor.

  - id: submission.bypass
    title: No official check is bypassed
    check: bypasses
    severity: warn
    source: *package
    standing: binding
    remedy: Be ready to explain it in review.
    examples:
      pass: There is no package_checker_params.
      fail: It says rcp-bypass, or --custom-rcps is given.

  - id: submission.power
    title: Each run has its power files
    check: power_files
    severity: fail
    source: *package
    standing: binding
    remedy: Give each run a folder under power/, with readings for each node and switch, numbered from 0.
    examples:
      pass: There is no power/, or every run has the same number of files in it.
      fail: Two runs have no folder there.

  - id: submission.files
    title: The folder's files can be handed in
    description: No name starts with a dot or has a space, no file is over 50 MB, no link is broken, and package_checker_params has only known flags.
    check: repository_files
    severity: warn
    source: mlperf-logging, repository checker
    standing: binding
    remedy: Rename or remove the file. Keep traces outside the submission, and give them with --traces.
    examples:
      pass: The folder holds logs, descriptions and code.
      fail: It holds .DS_Store, or a trace of 80 MB.

  - id: system.description
    title: The system description exists, and has its required fields
    description: The wording of status is required from v4.1, so v4.0 gives a warning.
    check: system_description
    severity: fail
    applies: {rounds: {from: "1.0"}}
    source: mlperf-logging, system description checker
    standing: binding
    remedy: Add or complete systems/<system>.json.
    examples:
      pass: It has every field, and the status "Available on-premise".
      fail: It is missing.

  - id: system.placeholders
    title: The system description has no placeholders
    check: no_placeholders
    severity: warn
    source: mlpack
    standing: practice
    remedy: Fill in each field, or leave it empty if it does not apply.
    examples:
      pass: cooling is "Air".
      fail: It is "TODO".

  - id: system.logs
    title: The logs agree with the system description
    description: It compares the nodes, the accelerator's model, cloud or on-premise, and the submitter, where both state them.
    check: system_as_logged
    severity: warn
    source: mlpack
    standing: practice
    remedy: Correct whichever is wrong, or put the logs under the system that made them.
    examples:
      pass: The platform is 4xDGX_B200, and the description has four nodes of B200.
      fail: It has one node.
