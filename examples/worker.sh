#!/bin/sh
# Answers each message with the number of its lines. Needs jq.
#
#     meshnode run --agent-id ci:counter -- examples/worker.sh
set -eu
batch=$1

for id in $(jq -r '.[].id' "$batch"); do
    lines=$(jq -r --arg id "$id" '.[] | select(.id == $id) | .payload | rtrimstr("\n")' "$batch" | grep -c '')
    # With this key, a pass that is replayed sends no second reply. Status 3 means "stored".
    meshnode notify --reply-to "$id" --dedupe-key "reply-$id" --payload "lines: $lines" || [ $? = 3 ]
done
