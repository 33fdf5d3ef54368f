# Stands in for git in the sandbox, so that git works although some files are out of its reach.
# It guards nothing: the sandbox does that, also for a command that finds the real git.
#
# Wave puts these variables before the script:
#   real_git  the real program
#   project   the top of the checkout
#   store     the git directory that holds its settings
#   fixed     pathspecs for the files that commands cannot change
#   hidden    pathspecs for those that they cannot read either
#   guards    ignore patterns for the empty folders that the sandbox has made
# WAVE_GIT_SETTINGS names a folder for a copy of the repository's settings. When the command has
# ended, Wave carries the harmless changes in that copy over to the repository.

# Only Husky's installation is turned off. Its hooks must run.
[[ $WAVE_STOPS_HUSKY ]] && unset HUSKY

options=()
while [[ $1 == -* ]]; do
  case $1 in
    -C | -c | --git-dir | --work-tree | --namespace) options+=("$1"); shift ;;
  esac
  (($#)) || break
  options+=("$1"); shift
done

git() { "$real_git" "${options[@]}" "$@"; }

# An alias for one of the subcommands below needs the same care as the subcommand.
case $1 in
  '' | add | branch | checkout | commit | config | diff | log | ls-files | rev-parse | show | status) ;;
  *)
    if meaning=$(git config "alias.$1" 2>/dev/null) && [[ $meaning != *[\!\'\"\\]* ]] &&
      [[ $'\n'$(git --list-cmds=builtins)$'\n' != *$'\n'"$1"$'\n'* ]]; then
      read -ra words <<<"$meaning"
      set -- "${words[@]}" "${@:2}"
    fi ;;
esac

in_project() { [[ $(git rev-parse --show-toplevel 2>/dev/null) == "$project" ]]; }

has_changed_settings() {
  local copy=$WAVE_GIT_SETTINGS
  [[ -f $copy/config && $(<"$copy/config") != "$(<"$copy/config.before")" ]]
}

# Git cannot replace its settings file here. So it gets a view of its directory: a folder of links
# to the real entries, with a link to the copy for the settings.
use_copy_of_settings() {
  local copy=$WAVE_GIT_SETTINGS entry linked=()
  if [[ ! -d $copy ]]; then
    mkdir "$copy" && cp "$store/config" "$copy/config.before" || return
    cp "$store/config" "$copy/config" || return
  fi
  view=$(mktemp -d "$copy/view.XXXXXX") || return
  for entry in "$store"/*; do
    [[ $entry == "$store/config" ]] || linked+=("$entry")
  done
  if ! ln -s "${linked[@]}" "$copy/config" "$view"; then
    view=
    return
  fi
  [[ -e $view/shallow ]] && was_shallow=1
  export GIT_COMMON_DIR=$view
  options+=(-c gc.auto=0 -c maintenance.auto=false)
}

# Carry over what git made, replaced or removed in the view itself, such as HEAD or packed-refs.
close_view() {
  local entry
  [[ -d $view ]] || return 0
  for entry in "$view"/*; do
    [[ -L $entry ]] || cp -R "$entry" "$store/"
  done
  [[ $was_shallow && ! -e $view/shallow ]] && rm -f "$store/shallow"
  rm -rf "$view"
}

# Print the commit that an argument names, if it names one.
commit_of() {
  [[ $1 == - ]] && set -- '@{-1}'
  [[ $1 == -* ]] && return 1
  git rev-parse -q --verify "$1^{commit}" 2>/dev/null ||
    git for-each-ref --count=1 --format='%(objectname)' "refs/remotes/*/$1" | grep .
}

# Print the fixed files that the subcommand would have to rewrite.
files_in_the_way() {
  local subcommand=$1 argument commit named=() hard= untracked=
  shift
  for argument; do
    case $argument in
      --) [[ $subcommand == checkout && ${!#} != -- ]] && return; break ;;
      --hard | --keep | --merge) hard=1 ;;
      -u | --include-untracked | -a | --all) untracked=1 ;;
      - | [!-]*) named+=("$argument") ;;
    esac
  done
  case $subcommand in
    reset) [[ $hard ]] && git diff --name-only HEAD -- "${fixed[@]}" || return ;;
    stash)
      case $1 in
        pop | apply) git diff --name-only "${named[1]:-stash}^!" -- "${fixed[@]}" ;;
        '' | -* | push | save)
          [[ " $* " == *' -- '* ]] && return
          git diff --name-only HEAD -- "${fixed[@]}"
          [[ $untracked ]] && git ls-files --others --exclude-standard -- "${fixed[@]}" ;;
      esac
      return ;;
    pull) git fetch -q "${named[@]}" >/dev/null 2>&1 && named=(FETCH_HEAD) || return ;;
    merge | rebase) ((${#named[@]})) || named=('@{upstream}') ;;
    cherry-pick | revert)
      ((${#named[@]})) && git log --no-walk --format= --name-only "${named[@]}" -- "${fixed[@]}"
      return ;;
  esac
  for argument in "${named[@]}"; do
    commit=$(commit_of "$argument") || continue
    case $subcommand in
      merge | pull) git diff --name-only "HEAD...$commit" -- "${fixed[@]}" ;;
      # These pass through the commits in between, so a change that was taken back counts too.
      bisect) git log --format= --name-only "HEAD...$commit" -- "${fixed[@]}" ;;
      rebase)
        git diff --name-only HEAD "$commit" -- "${fixed[@]}"
        git log --format= --name-only "$commit..HEAD" -- "${fixed[@]}" ;;
      *) git diff --name-only HEAD "$commit" -- "${fixed[@]}" ;;
    esac
  done
}

# Git would switch all the other files and then fail, and the next commit would revert the rest.
refuse_to_stop_halfway() {
  local files
  files=$(files_in_the_way "$@" 2>/dev/null)
  [[ $files ]] || return 0
  echo "git $1 was not run: it has to change these files, which the sandbox protects." >&2
  echo "$files" | sort -u | head >&2
  exit 1
}

# Have git take the hidden files for unchanged, until this script ends.
pass_over_hidden_files() {
  local entry
  while IFS= read -r -d '' entry; do
    [[ $entry == 'H '* ]] && unread+=("${entry:2}")
  done < <(git ls-files -t -z -- "${hidden[@]}")
  ((${#unread[@]})) || return 0
  if [[ $1 == status || $1 == diff ]]; then
    # These may run beside another git, or where nothing can be written, so they get a copy.
    own_index=$(mktemp) || return
    (cd "$project" && cp -p "$("$real_git" rev-parse --git-path index)" "$own_index")
    export GIT_INDEX_FILE=$own_index
  fi
  mark_unread --skip-worktree
}

mark_unread() { printf '%s\0' "${unread[@]}" | git update-index "$1" -z --stdin 2>/dev/null; }

finish() {
  if [[ $own_index ]]; then
    rm -f "$own_index"
  elif ((${#unread[@]})); then
    mark_unread --no-skip-worktree
  fi
  close_view
}

# Git ignores the empty folders that guard Wave's settings, so with -x or -X it would remove them.
if [[ $1 == clean ]] && in_project; then
  prefix=
  for argument; do
    [[ $argument =~ ^-[dfinq]*X ]] && prefix='!'
  done
  for folder in "${guards[@]}"; do
    set -- clean -e "$prefix$folder" "${@:2}"
  done
fi

unread=() own_index= view= was_shallow=
moves_files= compares_files= writes_settings=
case $1 in
  checkout | switch | merge | pull | rebase | reset | cherry-pick | revert | stash | bisect)
    moves_files=1 compares_files=1 ;;
  add | commit | status | diff | restore | am)
    compares_files=1 ;;
esac
case $1 in
  config | remote | branch | checkout | switch | push | submodule) writes_settings=1 ;;
  clone | init | worktree | gc) ;;
  *) has_changed_settings && writes_settings=1 ;;  # it must see what has just been set
esac
((${#fixed[@]})) || moves_files=
((${#hidden[@]})) || compares_files=

if [[ $moves_files$compares_files$writes_settings ]] && in_project; then
  trap finish EXIT
  [[ $compares_files ]] && pass_over_hidden_files "$1"
  [[ $moves_files ]] && refuse_to_stop_halfway "$@"
  [[ $writes_settings && $WAVE_GIT_SETTINGS ]] && use_copy_of_settings
  if [[ $view ]] || ((${#unread[@]})); then
    git "$@"
    exit
  fi
fi
exec "$real_git" "${options[@]}" "$@"
