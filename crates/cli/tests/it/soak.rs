//! A few of the trials of `cargo xtask soak`, chosen by a fixed seed.

use std::time::Duration;

use tenon_testkit::soak::{Figures, Harm, Job, Mishap, Point, Trouble, trial};

use crate::world::World;

const SEED: u64 = 1;

fn harmed(job: Job, harm: Harm) -> Figures {
    trial(World::new(), job, &harm)
}

fn at(point: &str) -> Point {
    point.parse().unwrap()
}

#[test]
fn a_run_survives_a_kill_at_each_kind_of_failpoint() {
    let mut points = harmed(Job::Run, Harm::None).points;
    fastrand::Rng::with_seed(SEED).shuffle(&mut points);
    points.sort_by(|one, other| one.name.cmp(&other.name));
    points.dedup_by(|one, other| one.name == other.name);
    for kind in ["store.commit", "checkpoint.commit", "file.create", "file.replace"] {
        assert_eq!(points.iter().filter(|point| point.name.starts_with(kind)).count(), 2, "{points:?}");
    }
    let kills: usize = points.into_iter().map(|point| harmed(Job::Run, Harm::Kill(point)).kills).sum();
    assert!(kills >= 8);
}

#[test]
fn a_task_survives_a_kill_in_a_merge() {
    assert_eq!(harmed(Job::TEAM, Harm::Kill(at("worktree.put:after#3"))).kills, 1);
}

#[test]
fn conflicts_and_a_moved_base_survive_kills() {
    let points = harmed(Job::Conflicts, Harm::None).points;
    // The Reviewer's files come last, and before them those that the sync moves in the main workspace.
    let last_move = points.iter().rfind(|point| point.name == "git.checkout-index:started").unwrap();
    let in_sync = Point { hit: last_move.hit - 1, ..last_move.clone() };
    assert_eq!(harmed(Job::Conflicts, Harm::Kill(in_sync)).kills, 1);
    let harm = Harm::Kills { seed: SEED, most: 8, within: Duration::from_millis(600) };
    assert!(harmed(Job::Conflicts, harm).kills > 0);
}

#[test]
fn a_sync_and_a_merge_into_the_users_branches_survive_kills() {
    for (projects, point) in
        [(1, "git.merge-recursive:started#1"), (1, "git.merge:started#1"), (2, "git.merge:started#1")]
    {
        assert_eq!(harmed(Job::Merge { projects }, Harm::Kill(at(point))).kills, 1);
    }
    let harm = Harm::Kills { seed: SEED, most: 8, within: Duration::from_millis(600) };
    assert!(harmed(Job::Merge { projects: 2 }, harm).kills > 0);
}

#[test]
fn a_task_survives_kills_at_random_times() {
    let harm = Harm::Kills { seed: SEED, most: 8, within: Duration::from_millis(300) };
    assert!(harmed(Job::TEAM_WITH_SETUP, harm).kills > 0);
}

#[test]
fn a_store_that_cannot_be_used_stops_a_run_with_its_cause() {
    for trouble in [Trouble::NoWrites, Trouble::ReadOnlyHome, Trouble::DamagedHeader, Trouble::DamagedPages] {
        assert_eq!(harmed(Job::Run, Harm::Trouble(trouble, at("store.commit:before#4"))).errors, 1);
    }
}

#[test]
fn a_store_that_cannot_be_used_stops_a_task_with_its_cause() {
    for trouble in [Trouble::NoWrites, Trouble::ReadOnlyHome, Trouble::DamagedPages] {
        assert_eq!(harmed(Job::TEAM, Harm::Trouble(trouble, at("store.commit:before#30"))).errors, 1);
    }
}

#[test]
fn every_item_is_merged_while_requests_fail() {
    // Silence would cost seconds.
    let mishaps = &[Mishap::ServerError, Mishap::RateLimit, Mishap::HangUp, Mishap::Cut, Mishap::Stall];
    let figures = harmed(Job::Task { items: 4, setup: None }, Harm::Weather { seed: SEED, mishaps });
    assert!(figures.spoilt_requests > 0);
}
