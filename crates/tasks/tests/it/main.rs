//! Random transitions by random roles, with every invariant checked after each.

#![expect(clippy::unwrap_used, reason = "tests")]

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use jiff::Timestamp;
use tenon_tasks::*;
use tenon_types::{Code, CommitId, Digest, Fault, Usage};

const TASK: TaskId = TaskId(1);

/// A commit stands for the set of the changes in it, so that a merge is a union.
fn commit(changes: &BTreeSet<u32>) -> Commits {
    let id = changes.iter().map(u32::to_string).collect::<Vec<_>>().join(" ");
    [("app".parse().unwrap(), CommitId::new(id))].into()
}

fn changes(commits: &Commits) -> BTreeSet<u32> {
    commits
        .values()
        .flat_map(|id| id.as_str().split_whitespace())
        .map(|change| change.parse().unwrap())
        .collect()
}

fn agent() -> RoleAgent {
    RoleAgent {
        role: "worker".into(),
        name: "native".into(),
        model: "m".into(),
        effort: None,
        driver: "native".into(),
        may_write: true,
    }
}

fn draft(rng: &mut Rng) -> Board {
    let base = CommitId::new("");
    let project = TaskProject {
        name: "app".parse().unwrap(),
        repository: "app".into(),
        head: base.clone(),
        base,
        left_dirty: false,
        left_out: Vec::new(),
        recipe: Recipe::default(),
        links: Default::default(),
    };
    let plan = TaskPlan {
        title: "title".into(),
        brief: "brief".into(),
        priority: 0,
        tags: Vec::new(),
        projects: vec![project],
        lead: rng.choice([Lead::Agent, Lead::Manual]).unwrap(),
        review: rng.choice([ReviewRule::Final, ReviewRule::Always, ReviewRule::Leader]).unwrap(),
        budget: Budget::default(),
        grants: TaskGrants::default(),
        delivers: rng.bool(),
        launch: TaskFlags::default(),
    };
    Board::draft(TASK, plan, Timestamp::UNIX_EPOCH)
}

/// Mostly one of the newest records; sometimes one that does not exist, or another task's.
fn any<R: Record>(rng: &mut Rng, table: &Table<R>) -> R::Id {
    let count = table.iter().count() as u32;
    let number = if rng.u8(..20) == 0 { count + 1 } else { count.saturating_sub(rng.u32(..3)).max(1) };
    R::Id::new(if rng.u8(..50) == 0 { TaskId(2) } else { TASK }, number)
}

fn ending(rng: &mut Rng, from: &Commits) -> TurnEnding {
    let mut made = changes(from);
    made.insert(rng.u32(..));
    match rng.u8(..8) {
        0 => TurnEnding::Failed { failure: Fault::new(Code::new("transport"), "down"), output: None },
        1 => TurnEnding::Parked { until: Timestamp::MAX },
        2 => TurnEnding::Reported { output: " ".into(), commits: commit(&made) },
        _ => TurnEnding::Reported { output: format!("report {}", rng.u32(..)), commits: commit(&made) },
    }
}

fn checks(rng: &mut Rng, board: &mut Board, commits: Commits) -> Result<ChecksId, Fault> {
    let result = CheckResult {
        project: "app".parse().unwrap(),
        command: "test".into(),
        passed: rng.u8(..5) > 0,
        log: String::new(),
        flaky: false,
    };
    board.record_checks(commits, Digest::of(""), vec![result])
}

/// One transition, with arguments that are as often wrong as right.
fn step(rng: &mut Rng, board: &mut Board) -> Result<(), Fault> {
    let (item, run, candidate) = (any(rng, &board.items), any(rng, &board.runs), any(rng, &board.candidates));
    let (integration, review, session) =
        (any(rng, &board.integrations), any(rng, &board.reviews), any(rng, &board.sessions));
    let lanes = vec![agent(); rng.choice([1, 1, 1, 1, 2, 3]).unwrap()];
    let sources = [run, any(rng, &board.runs)][..rng.usize(1..3)].to_vec();
    let dispatch = Dispatch { agents: lanes.clone(), input: None, context: Vec::new() };
    let (heads, reason) = (board.task().heads(), (rng.u8(..4) == 0).then_some("because"));
    match rng.u8(..78) {
        0..3 => {
            let after = rng.bool().then_some(item).into_iter().collect();
            board
                .create_item(&NewItem {
                    title: "t".into(),
                    objective: "o".into(),
                    after,
                    ..NewItem::default()
                })
                .map(drop)
        }
        3 => board.edit_item(
            item,
            &ItemEdit {
                after: Some(vec![any(rng, &board.items)]),
                objective: Some("new".into()),
                ..ItemEdit::default()
            },
        ),
        4..9 => board.dispatch(item, dispatch, rng.bool()).map(drop),
        9..12 => board.start_run(run).and_then(|()| board.accept_turn(run, 1)),
        12..21 => board.end_turn(
            run,
            rng.u32(1..3).min(board.runs.get(run)?.turn.number + u32::from(rng.u8(..9) == 0)),
            ending(rng, &heads),
            Some(&agent()),
        ),
        21 => board.cancel_run(run),
        22 => board.retry(run, &agent()).map(drop),
        23 => board.submit(item, "summary").map(drop),
        24 => board.reject(item, "no", |_| Ok(Dispatch { agents: vec![agent()], ..dispatch })).map(drop),
        25 => board.withdraw(item),
        26..29 => {
            board.retire(item, if rng.bool() { MergedChanges::Keep } else { MergedChanges::Unspecified })
        }
        29..34 => match board.clear_candidate(candidate, reason, Ok(agent()))? {
            GateOutcome::Open(()) => board
                .start_integration(board.candidates.get(candidate)?.item, MergePurpose::Merge { candidate })
                .map(drop),
            GateOutcome::Held(_) => Ok(()),
        },
        34..40 => {
            let MergePurpose::Merge { candidate } = board.integrations.get(integration)?.purpose else {
                return Ok(());
            };
            let merged = &changes(&heads) | &changes(&board.candidates.get(candidate)?.commits);
            let checks = checks(rng, board, commit(&merged))?;
            board.prepare_swap(integration, heads, checks)
        }
        40..45 => board.commit_integration(integration),
        45 => board.stop_integration(integration, IntegrationState::Aborted),
        46..50 => board.accept(candidate),
        50 => board.request_review(ReviewSubject::Heads, &agent()).map(drop),
        51..54 => board
            .give_verdict(review, if rng.u8(..4) == 0 { Verdict::RequestChanges } else { Verdict::Approve }),
        54..58 => {
            let checks = if rng.bool() { checks(rng, board, heads)? } else { any(rng, &board.checks) };
            board.complete(checks, None, reason, Ok(agent())).map(drop)
        }
        58 => board
            .send(
                rng.choice([Actor::Leader, Actor::Worker(item), Actor::Lane(LaneId { item, number: 1 })])
                    .unwrap(),
                "words",
                rng.choice([SendMode::Queue, SendMode::Steer, SendMode::Interrupt]).unwrap(),
            )
            .map(drop),
        59 if rng.u8(..4) == 0 => board.ask("which?", &[]).map(drop),
        59 | 60 => board.answer(any(rng, &board.questions), "that"),
        61 => board.charge(session, Spend::reported(Usage::default(), rng.u64(..200_000))),
        62 => board.replace_session(board.sessions.get(session)?.seat, "why not", &agent()).map(drop),
        63 => {
            let wake = board.current_wake().map_or(any(rng, &board.wakes), |wake| wake.id);
            let session = board.start_wake(wake, &agent())?;
            board.accept_wake(wake, session)?;
            if rng.bool() { board.end_leader_turn(wake, session, ending(rng, &heads)) } else { Ok(()) }
        }
        64 => match rng.u8(..12) {
            0 => board.cancel(),
            1 if rng.u8(..9) == 0 => board.archive(),
            _ => board.pause(),
        },
        65..69 => {
            board.synthesize(board.runs.get(run)?.item().unwrap_or(item), &sources, &agent(), None).map(drop)
        }
        69 => board.request_review_lanes(ReviewSubject::Heads, &lanes).map(drop),
        70 => board.synthesize_reviews(&sources, &agent()).map(drop),
        _ => board.activate().or_else(|_| board.resume()).or_else(|_| board.reopen()),
    }
}

fn check_invariants(old: &Board, new: &Board) {
    // The branch moves only by a committed integration, whose checks passed on exactly that commit.
    if old.task().heads() != new.task().heads() {
        let vouched = new.integrations.iter().any(|integration| match &integration.state {
            IntegrationState::Committed { merged, checks } => {
                let checks = new.checks.get(*checks).unwrap();
                *merged == new.task().heads() && checks.commits == *merged && checks.passed()
            }
            _ => false,
        });
        assert!(vouched);
    }
    assert!(new.integrations.iter().filter(|integration| integration.is_running()).count() <= 1);

    // A Run ends once, with one message to the Leader and at most one Candidate.
    for run in new.runs.iter() {
        let results =
            new.messages.iter().filter(|message| message.body == MessageBody::Result { run: run.id }).count();
        let candidates = new
            .candidates
            .iter()
            .filter(|candidate| candidate.source == CandidateSource::Run { run: run.id })
            .count();
        let has_candidate =
            run.item().is_some() && !run.part.is_lane() && matches!(run.state, RunState::Completed { .. });
        assert_eq!((results, candidates), (usize::from(!run.is_active()), usize::from(has_candidate)));
        match (old.runs.get(run.id).map(|before| &before.state), &run.state) {
            (Ok(before @ (RunState::Completed { .. } | RunState::Failed { output: Some(_), .. })), now) => {
                assert_eq!(before, now)
            }
            (Ok(RunState::Failed { .. }), now) => assert!(matches!(now, RunState::Failed { .. })),
            _ => {}
        }
    }

    for item in new.items.iter() {
        // Only an open item is worked on, and by one Run in each workspace.
        let active = new.active_runs().filter(|run| run.item() == Some(item.id));
        let active: Vec<_> = active.map(|run| run.duty.seat().workspace()).collect();
        assert_eq!(active.len(), BTreeSet::from_iter(&active).len());
        assert!(
            (active.is_empty() || matches!(item.state, ItemState::Open { .. })) && new.attempts(item.id) <= 3
        );
        if let ItemState::Accepted { candidate } = item.state {
            assert!(
                changes(&new.candidates.get(candidate).unwrap().commits)
                    .is_subset(&changes(&new.task().heads())),
                "accepted work is lost"
            );
        }
        let was = old.items.get(item.id).map(|before| &before.state);
        assert!(!matches!(
            (was, &item.state),
            (Ok(ItemState::Retired), ItemState::Open { .. } | ItemState::Accepted { .. })
                | (Ok(ItemState::Accepted { .. }), ItemState::Retired)
        ));
        let (mut seen, mut next) = (BTreeSet::new(), Vec::from_iter(&item.after));
        while let Some(id) = next.pop() {
            assert_ne!(*id, item.id, "a cycle");
            next.extend(seen.insert(id).then(|| &new.items.get(*id).unwrap().after).into_iter().flatten());
        }
    }

    // What waits for the Leader is in a wake.
    for message in new
        .messages
        .iter()
        .filter(|message| message.to == Actor::Leader && message.status == MessageStatus::Queued)
    {
        assert!(
            new.wakes
                .iter()
                .any(|wake| wake.state == WakeState::Pending && wake.messages.contains(&message.id))
        );
    }
    if matches!(new.task().state, TaskState::Completed { .. }) {
        assert!(
            new.items.iter().all(|item| !matches!(item.state, ItemState::Open { .. }))
                && new.active_runs().next().is_none()
        );
        assert!(new.checks.iter().any(|checks| checks.commits == new.task().heads() && checks.passed()));
    }
    assert!(!matches!(old.task().state, TaskState::Archived { .. }) || old.task().state == new.task().state);
    assert!(!new.outlook().next.is_empty());
}

#[test]
fn random_transitions_by_random_roles_keep_the_invariants() {
    let (mut accepted, mut completed, mut synthesized) = (0, 0, 0);
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let (mut board, mut stored, mut events) = (draft(&mut rng), BTreeMap::new(), 0);
        for _ in 0..400 {
            let roles = [
                Actor::User,
                Actor::Leader,
                Actor::Tenon,
                Actor::Worker(any(&mut rng, &board.items)),
                Actor::Reviewer(any(&mut rng, &board.reviews)),
            ];
            match board
                .change(rng.choice(roles).unwrap(), Timestamp::UNIX_EPOCH, |board| step(&mut rng, board))
            {
                Err(refusal) => assert!(refusal.hint.is_some(), "{refusal:?} has no next step"),
                Ok((change, ())) => {
                    check_invariants(&board, &change.board);
                    for event in &change.events {
                        events += 1;
                        assert_eq!(event.sequence, events);
                    }
                    let is_frozen =
                        |row: &RecordRow| ["assignment", "candidate", "checks"].contains(&row.kind.as_str());
                    for row in change.rows {
                        assert!(
                            stored.insert((row.kind.clone(), row.number), row.clone()).is_none()
                                || !is_frozen(&row),
                            "{row:?} changed"
                        );
                    }
                    completed +=
                        usize::from(change.events.iter().any(|event| event.text.starts_with("Completed: ")));
                    board = change.board;
                }
            }
        }
        accepted +=
            board.items.iter().filter(|item| matches!(item.state, ItemState::Accepted { .. })).count();

        synthesized += board.runs.iter().filter(|run| !run.part.sources().is_empty()).count();

        // The rows alone give the same board.
        let task = serde_json::from_str(&serde_json::to_string(board.task()).unwrap()).unwrap();
        let loaded = Board::from_rows(task, stored.into_values()).unwrap();
        let print = |board: &Board| {
            format!("{:?}", board.change(Actor::Tenon, Timestamp::UNIX_EPOCH, |_| Ok(())).unwrap().0.board)
        };
        assert_eq!(print(&loaded), print(&board));
    }
    assert!(
        accepted > 100 && completed > 100 && synthesized > 50,
        "the walk reached {accepted} acceptances, {completed} completions and {synthesized} syntheses"
    );
}
