#!/bin/sh
# One site's part in a round: sh stan_site.sh ./MODEL DATA.json POINTS.csv ANSWER.csv
set -e
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

# CmdStan reads points in the form of its own draws, so put lp__ where the id is.
{ echo "# model = points"; sed '1s/^id/lp__/' "$3"; } > "$work/points.csv"
"$1" log_prob jacobian=0 constrained_params="$work/points.csv" data file="$2" \
  output file="$work/values.csv" sig_figs=12 > /dev/null

cut -d, -f1 "$3" > "$work/ids"
grep -v '^#' "$work/values.csv" | cut -d, -f1 | sed '1s/.*/log_density/' | paste -d, "$work/ids" - > "$4"
