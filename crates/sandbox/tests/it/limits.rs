//! Commands that take too many processes or too much memory. Each is bounded by itself too.

use tenon_sandbox::{Exit, Level};

use crate::world::{Session, Setup, each};

const LEVELS: &[Setup] = &[(Level::Full, None), (Level::Basic, None)];

/// Only the greedy command is killed, with all that it started, and is told why.
async fn check(session: &Session, modest: &str, greedy: &str, limit: &str) {
    session.ok(&format!("mkfifo up gate; ({modest}; echo > up; cat gate > alive) & cat up")).await;
    let ran = session.run(greedy).await;
    assert!(ran.exit == Exit::Signal(9) && ran.output.contains(limit), "{ran:?}");
    session.ok("timeout 60 sh -c 'echo yes > gate'").await;
}

#[test]
fn a_fork_loop_is_held_and_killed() {
    each(LEVELS, async |mut world| {
        world.policy.limits.processes = Some(40);
        let machine = std::fs::read_to_string("/proc/sys/kernel/pid_max").unwrap();
        let session = world.start().await;
        let forks = "for i in {1..150}; do setsid sleep 60 & echo $i >> started; done; wait";
        check(&session, "true", forks, "40 processes and threads (sandbox.maxProcesses)").await;

        // Root needs Linux 6.14 for this, and a `/proc/sys` that it can write.
        let is_held = session.run("[ $UID != 0 ] || [ $(< /proc/sys/kernel/pid_max) -lt 400 ]").await.exit;
        if world.level == Level::Full && is_held == Exit::Code(0) {
            assert!(world.outside("cat started").lines().count() <= 53);
        }
        assert_eq!(std::fs::read_to_string("/proc/sys/kernel/pid_max").unwrap(), machine);
        session.ok("for i in {1..400}; do (:); done").await;
    });
}

#[test]
fn a_memory_hog_is_killed_and_what_processes_share_counts_once() {
    each(LEVELS, async |mut world| {
        world.policy.limits.memory_mib = Some(64);
        let session = world.start().await;
        let shares = "printf -v big %8000000s; for i in {1..12}; do (sleep 60; :) & done";
        let hog = "head -c 150000000 /dev/zero | tail -c 150000000 | sleep 60";
        check(&session, shares, hog, "64 MiB of memory (sandbox.maxMemoryMiB)").await;
    });
}
