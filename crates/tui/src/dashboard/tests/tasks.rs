use serde_json::{Value, json};
use tenon_agent::Environment;
use tenon_control::{Controller, Lifetime};
use tenon_types::CancellationToken;

use super::*;
use crate::render::Para;

async fn call(bench: &Bench, path: &str, input: Value) -> Value {
    bench.client.call_path(path, input, None).await.unwrap()
}

/// Starts a Controller with one active task, which the user leads.
async fn with_task() -> Bench {
    let bench = Bench::new().await;
    let project = bench.home.path().join("shop");
    std::fs::create_dir(&project).unwrap();
    for command in ["init", "-c user.name=A -c user.email=a@example.com commit --allow-empty -m Start"] {
        let mut git = std::process::Command::new("git");
        git.args(command.split(' '))
            .current_dir(&project)
            .env_clear()
            .envs(bench.client.caller.variables.clone());
        assert!(git.output().unwrap().status.success());
    }
    let variables = bench.client.caller.variables.iter().map(|(name, value)| (name.into(), value.into()));
    let environment = Environment { variables: variables.collect(), current_dir: project.clone() };
    let controller = Controller::start(&bench.client.state_dir, environment, None).await.unwrap();
    tokio::spawn(async { controller.serve(Lifetime::UntilStopped, &CancellationToken::new()).await });
    call(&bench, "project add", json!({"path": project})).await;
    let task = json!({"project": ["shop"], "title": "Add a cart", "manual": true, "no_sandbox": true});
    call(&bench, "task create", task).await;
    call(&bench, "task activate", json!({"task": "task-1"})).await;
    bench
}

#[tokio::test]
async fn without_a_task_no_controller_is_started() {
    let mut bench = Bench::new().await;
    bench.open(Pane::Tasks);
    bench.until("No tasks yet.").await;
    assert!(tasks_summary(&bench.client).await.unwrap()[0].text().starts_with("No tasks yet."));
}

#[tokio::test]
async fn a_task_is_followed_and_its_question_answered() {
    let mut bench = with_task().await;
    bench.open(Pane::Tasks);
    bench.until("its first item").await;
    call(&bench, "task work create", json!({"task": "task-1", "title": "The model", "objective": "Make it"}))
        .await;
    bench.until("○ work-1  The model").await;
    call(
        &bench,
        "task question ask",
        json!({"task": "task-1", "text": "Which tax?", "option": ["Net", "Gross"]}),
    )
    .await;
    assert!(bench.until("  2 Gross").await.contains("[Tasks]?1"));
    let summary: Vec<_> = tasks_summary(&bench.client).await.unwrap().iter().map(Para::text).collect();
    assert_eq!(summary[..2], ["task-1 (active): Add a cart", "  ? Which tax?"]);
    bench.keys("\n2\n");
    bench.until("The Leader has your answer.").await;
    assert_eq!(
        call(&bench, "task question list", json!({"task": "task-1"})).await["items"][0]["answer"],
        "Gross"
    );
    bench.until("[Tasks]  tab").await;
}

#[tokio::test]
async fn a_stopped_controller_is_started_only_from_the_pane_of_tasks() {
    let mut bench = with_task().await;
    bench.size = (200, 50);
    bench.open(Pane::Live);
    bench.until("task-1 Add a cart").await;
    bench.client.stop().await.unwrap();
    bench.open(Pane::Live);
    bench.until("None is at work.").await;
    bench.keys("3");
    bench.until("✗ The Controller cannot be reached").await;
}
