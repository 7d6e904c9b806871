//! A task's LFS files, beside the real Git LFS.

use std::path::Path;

use super::install;
use super::rig::Rig;
use crate::Result;

/// The checks use Git LFS in the sandbox. It then judges what was delivered, pushes it, and gets it back.
const ROUND_TRIP: &str = r#"
echo '{"adapter": "fake"}' > ~/.tenon/config.json
git config --global user.name T; git config --global user.email t@localhost
git init -q -b main ~/lfs; git init -q --bare ~/lfs.git; cd ~/lfs
git lfs install --local; git lfs track '*.bin'
head -c 3000000 /dev/urandom > data.bin; cp data.bin ~/old
git add -A; git commit -qm Data
check='test -z "$(git status --porcelain)" && git archive HEAD | tar xO data.bin | cmp data.bin &&
    echo x >> data.bin && git diff | grep -q "^+oid sha256:"'
"$1" task start G. --manual --review leader --check "$check"
work=$("$1" task show task-1 | sed -n 's/^ *Workspace:* *//p')
cmp "$work/data.bin" ~/old
head -c 200000 /dev/urandom > ~/new; cp ~/new "$work/data.bin"
"$1" task complete task-1; "$1" task deliver task-1
git show tenon/task-1:data.bin > ~/pointer; git lfs pointer --file ~/new --pointer ~/pointer
git switch -q tenon/task-1; cmp data.bin ~/new; git lfs fsck
git remote add origin "file://$HOME/lfs.git"; git push -q origin tenon/task-1
git clone -q -b tenon/task-1 -c filter.lfs.process='git-lfs filter-process' "file://$HOME/lfs.git" ~/clone
cmp ~/clone/data.bin ~/new
"$1" controller stop
"#;

pub fn install(cache: &Path) -> Result {
    install::conda(&cache.join("git-lfs"), "git-lfs=3.7.1")
}

pub fn scenarios(rig: &mut Rig) {
    rig.scenario("git-lfs: a task changes a file", |rig| {
        rig.program(Path::new("sh"), &["-exc", ROUND_TRIP, "sh", &rig.tenon.to_string_lossy()], &[0])?;
        Ok("the same pointer, and the content in a fresh clone".into())
    });
}
