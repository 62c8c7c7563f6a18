version: 1
title: MLPerf Training, BERT, closed division
extends: mlperf-training

# The proposal on packing was written for BERT, so here it is named beside the binding rule.
rules:
  - id: order.length_trend
    source: &order MLPerf Training rules, Training Data Order, which the unmerged pull request 448 spells out for packing
  - {id: order.length_groups, source: *order}
  - {id: order.distinct, source: *order}
  - {id: order.predictable, source: *order}
