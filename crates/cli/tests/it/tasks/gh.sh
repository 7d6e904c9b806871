#!/bin/sh
# A stand-in for `gh pr list|view|checks|create|merge`, `gh issue view`, `gh repo view` and `gh api`, as gh's
# manual describes them, with one pull request on the bare repository $FORGE/remote.git. As a hook of that
# repository, or as `publish`, it notes those effects.
set -e
remote() { git --git-dir "$FORGE/remote.git" "$@"; }

# Waits while the test holds it here, and then fails if the test says so.
gate() {
    if [ -e "$FORGE/hold-$1" ]; then
        : >"$FORGE/at-$1"
        while [ -e "$FORGE/hold-$1" ]; do sleep 0.01; done
    fi
    if [ -e "$FORGE/fail-$1" ]; then
        rm "$FORGE/fail-$1"
        echo "refused at $1 with $GH_TOKEN $(cat "$FORGE/words" 2>/dev/null)" >&2
        exit 1
    fi
}
done_with() { echo "$1" >>"$FORGE/effects"; gate "after-$1"; }

case ${0##*/} in
pre-receive | post-receive)
    read -r _ _ ref
    case $ref in refs/tags/*) kind=tag ;; *) kind=push ;; esac
    if [ "${0##*/}" = pre-receive ]; then gate "before-$kind"; else done_with $kind; fi
    exit ;;
publish)
    gate before-command
    { git rev-parse HEAD; ls; env; } >"$FORGE/published"
    done_with command
    exit ;;
esac

if [ "$1" = issue ]; then
    [ "$2 $4 $5" = "view --json title,body,url" ]
    cat "$FORGE/issue-$3" 2>/dev/null || { echo "GraphQL: Could not resolve to an issue" >&2; exit 1; }
    exit
fi

if [ "$1" = repo ]; then
    [ "$2 $3 $4" = "view forge.example/o/r --json" ]
    cat "$FORGE/settings" 2>/dev/null ||
        echo '{"mergeCommitAllowed":true,"squashMergeAllowed":true,"rebaseMergeAllowed":true,"viewerDefaultMergeMethod":"MERGE"}'
    exit
fi

case $* in
"api repos/o/r/pulls/7 --hostname forge.example --method PATCH --input -")
    cat >"$FORGE/new-fields"
    mv "$FORGE/new-fields" "$FORGE/fields"
    done_with edit
    exit ;;
"api repos/o/r/actions/jobs/5/logs --hostname forge.example") exec cat "$FORGE/log" ;;
*--allow-escape-sequences) echo "unknown flag: --allow-escape-sequences" >&2; exit 1 ;;
esac

if [ "$1" = api ]; then
    [ "$3 $4 $5 $6" = "--hostname forge.example --paginate --slurp" ]
    case $2 in
    repos/o/r/branches/main) file=branch pages='[{}]' ;;
    repos/o/r/rules/branches/main) file=rules pages='[[]]' ;;
    "repos/o/r/actions/runs?head_sha=$(remote rev-parse tenon/task-1)&"*) file=runs pages='[]' ;;
    repos/o/r/compare/*)
        ends=${2##*/} file=none
        if remote merge-base --is-ancestor "${ends%...*}" "${ends#*...}" 2>/dev/null; then status=ahead; else status=diverged; fi
        pages="[{\"status\":\"$status\"}]" ;;
    repos/o/r/pulls/7) printf '[%s]' "$(cat "$FORGE/fields")"; exit ;;
    repos/o/r/pulls/7/reviews\?*) file=reviews pages='[[]]' ;;
    repos/o/r/pulls/7/comments\?*) file=line-comments pages='[[]]' ;;
    repos/o/r/issues/7/comments\?*) file=comments pages='[[]]'; echo >>"$FORGE/looks" ;;
    repos/o/r/collaborators/*/permission) file=permission-$(echo "$2" | cut -d/ -f5) pages='gh: Not Found (HTTP 404)' ;;
    *) exit 1 ;;
    esac
    pages=$(cat "$FORGE/$file" 2>/dev/null || echo "$pages")
    case $pages in gh:*) echo "$pages" >&2; exit 1 ;; *) printf '%s' "$pages"; exit ;; esac
fi

verb=$2
shift 2
while [ $# -gt 0 ]; do
    case $1 in
    --repo) [ "$2" = forge.example/o/r ]; shift ;;
    --head) head=$2; shift ;;
    --base) base=$2; shift ;;
    --title) title=$2; shift ;;
    --match-head-commit) expected=$2; shift ;;
    --state | --limit | --json | --body-file) shift ;;
    --merge | --squash | --rebase | --draft | 7) ;;
    *) echo "unknown flag: $1" >&2; exit 1 ;;
    esac
    shift
done
[ ! -e "$FORGE/pull" ] || read -r state head base merged <"$FORGE/pull"
show() {
    printf '{"number":7,"url":"https://forge.example/o/r/pull/7","state":"%s","headRefOid":"%s","baseRefName":"%s",' \
        "$state" "$(remote rev-parse --verify -q "$head" || cat "$FORGE/head")" "$base"
    printf '"mergeable":"%s",' "$(cat "$FORGE/mergeable" 2>/dev/null || echo MERGEABLE)"
    printf '"isCrossRepository":false,"mergeCommit":%s,"statusCheckRollup":%s}' "${merged:-null}" "$(cat "$FORGE/checks")"
}

case $verb in
list) env >"$FORGE/env"; gate list; echo "[$([ -z "$state" ] || show)]" ;;
view) gate view; show ;;
checks) cat "$FORGE/checks" ;;
create)
    gate before-pr
    { printf '%s\n' "$title"; cat; } >"$FORGE/text"
    printf '{"title":"%s","body":"%s"}' "$title" "$(awk 'NR > 2 { printf "\\n" } NR > 1 { printf "%s", $0 }' "$FORGE/text")" >"$FORGE/fields"
    echo "OPEN $head $base" >"$FORGE/pull"
    done_with pr
    echo https://forge.example/o/r/pull/7 ;;
merge)
    gate before-merge
    [ "$expected" = "$(remote rev-parse "$head")" ]
    commit=$(remote commit-tree "$head^{tree}" -p "$base" -m Squashed)
    echo "$expected" >"$FORGE/head"
    remote update-ref "refs/heads/$base" "$commit"
    echo "MERGED $head $base {\"oid\":\"$commit\"}" >"$FORGE/pull"
    done_with merge ;;
esac
