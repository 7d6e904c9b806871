//! What the web UI costs: a large task, a change on its way to a page, a large diff, and an idle page.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use tenon_testkit::{Answer, Web};

use super::team::{Home, timed};
use super::{LAUNCHES, mebibytes, median, memory_of, row};
use crate::Result;

const ITEMS: usize = 200;
const EVENTS: u64 = 10_000;
const LINES: usize = 50_000;
const IDLE: Duration = Duration::from_secs(3);

pub fn run(binary: &Path, folder: &Path) -> Result {
    let home = Home::new(binary, folder.into())?;
    let _model = home.serve(|_| Answer::text("Done, with nothing to change."))?;
    let mut tenon = Command::new(binary);
    tenon.current_dir(folder.join("project")).stderr(Stdio::null());
    let web = Web::start(tenon.env_clear().env("HOME", folder).env("PATH", "/usr/bin:/bin"));
    let post = |operation: &str, fields: &[(&str, &str)]| -> Result {
        web.post(operation, fields).get("error").map_or(Ok(()), |error| Err(error.to_string().into()))
    };
    let get = |path: &str| -> Result<String> {
        let page = web.get(path);
        if page.status == 200 { Ok(page.body) } else { Err(format!("{path}: {}", page.body).into()) }
    };
    let repeated = |path: &str| (0..LAUNCHES).map(|_| timed(|| get(path))).collect::<Result<Vec<_>>>();

    // Each item comes after two earlier ones, and has had a Run. The rest of the events are messages.
    home.tenon("task start Large --manual --review leader")?;
    for number in 1..=ITEMS {
        let id = |number| format!("task-1/work-{number}");
        post("task work create", &[("task", "task-1"), ("title", "An item"), ("objective", "Something")])?;
        post("task work dispatch", &[("id", &id(number))])?;
        home.tenon(&format!("task run wait task-1/run-{number}"))?;
        let after: Vec<_> = [number / 2, number / 3].into_iter().filter(|&it| it > 0).map(id).collect();
        post(
            "task work edit",
            &[("id", &id(number)), ("after", &after.join("\n")), ("title", "A longer title")],
        )?;
    }
    for _ in home.tenon("task show task-1")?["events"].as_u64().unwrap_or(0)..EVENTS {
        post("task message send", &[("task", "task-1"), ("to", "task-1/work-1"), ("text", "A few words")])?;
    }
    for (name, path) in
        [("Task", "task-1"), ("Tasks", ""), ("Delivery", "task-1/work-1"), ("Run", "task-1/run-1")]
    {
        let label = format!("The {name} page, with a task of {ITEMS} items and {EVENTS} events");
        row(&format!("{label} ({} KiB)", get(path)?.len() / 1024), median(&repeated(path)?));
    }
    let mut cold = Vec::new();
    for _ in 0..5 {
        home.tenon("controller stop")?;
        cold.push(timed(|| get("task-1"))?);
    }
    row("The Task page, starting the Controller", median(&cold));

    let (mut feed, mut times) = (web.follow("task-1"), Vec::new());
    feed.until("Large");
    for number in 0..LAUNCHES {
        // Each change is to come by itself, and not in the rest after the one before.
        std::thread::sleep(times.last().copied().unwrap_or_default() + Duration::from_millis(50));
        let text = format!("Choice {number}.");
        let change = || post("task decision add", &[("task", "task-1"), ("text", &text)]);
        times.push(timed(|| change().map(|()| feed.until(&text)))?);
    }
    row("From asking for a change to that page's event", median(&times));

    let others = ["", "task-1/delivery", "task-1/run-1", "sessions"].map(|path| web.follow(path));
    let others = others.map(|mut feed| (feed.until("<main"), feed));
    let controller = home.tenon("controller status")?["pid"].as_u64().ok_or("no Controller runs")?;
    let wakeups = || wakeups(web.server.id().into()).and_then(|own| Ok(own + wakeups(controller)?));
    std::thread::sleep(Duration::from_secs(1));
    let before = wakeups()?;
    std::thread::sleep(IDLE);
    let label = format!("Wake-ups of the server and the Controller in {IDLE:?}, with five idle pages");
    row(&label, (wakeups()? - before).to_string());
    drop((feed, others));

    let task = home.tenon("task start Long --manual --review leader")?;
    let workspace = Path::new(task["workspace"][0].as_str().ok_or("it has no workspace")?);
    let line = |number| {
        format!("pub fn step_{number}(value: u32) -> String {{ format!(\"{{value}}\") }} // A step\n")
    };
    fs::write(workspace.join("long.rs"), (0..LINES).map(line).collect::<String>())?;
    home.tenon("task work create task-2 --title Long --objective Lines")?;
    home.tenon("task work submit task-2/work-1")?;
    let label = format!("A diff of {LINES} lines: its first page, with Git and loading the grammar");
    row(&label, median(&[timed(|| get("task-2/work-1"))?]));
    let pages = (90..100).map(|page| timed(|| get(&format!("task-2/work-1?page={page}"))));
    let times = pages.collect::<Result<Vec<_>>>()?;
    row(&format!("A further page ({} KiB)", get("task-2/work-1?page=99")?.len() / 1024), median(&times));
    row("A page that was shown before", median(&repeated("task-2/work-1?page=99")?));
    row("The server's memory after all that", mebibytes(memory_of(web.server.id()).as_slice()));
    Ok(())
}

/// How often a process's first thread, which takes part in every query, has gone to sleep.
fn wakeups(process: u64) -> Result<u64> {
    let status = fs::read_to_string(format!("/proc/{process}/status"))?;
    let count = status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
    Ok(count.ok_or("the kernel does not count them")?.trim().parse()?)
}
