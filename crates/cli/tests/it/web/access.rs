//! Who gets in, and what bad input does.

use super::{page, serve, submit};
use crate::tasks::{TASK, Team};
use crate::world::{holds, lacks};

#[test]
fn the_token_becomes_a_cookie_for_a_secret_path_and_every_request_needs_it() {
    let team = Team::new();
    let (web, other) = (serve(&team), serve(&team));
    assert!(web.host.starts_with("127.0.0.1:") && web.cookie != other.cookie && web.base != other.base);
    let host = ("Host", &*web.host);
    let welcome = web.request(&format!("GET {}", web.entrance), &[host], "");
    assert_eq!(welcome.status, 303);
    holds(welcome.header("set-cookie"), &["HttpOnly", "SameSite=Strict", &format!("Path={};", web.base)]);
    holds(web.get("").header("content-security-policy"), &["default-src 'none'; script-src 'self';"]);

    let inside = ["", "tenon.js", "task-1", "sessions"].map(|path| format!("{}{path}", web.base));
    for path in inside.iter().map(String::as_str).chain(["/", "/?token=", &other.entrance]) {
        for extra in [("Cookie", "tenon="), ("Cookie", &other.cookie), ("Accept", "text/event-stream")] {
            let refusal = web.request(&format!("GET {path}"), &[host, extra], "");
            assert_eq!(refusal.status, 401, "{path} {extra:?}");
            lacks(&(refusal.head + &refusal.body), &[&web.base, "set-cookie"]);
        }
    }
    // Another port can plant a cookie of the same name.
    let cookies = format!("tenon=planted; {}", web.cookie);
    assert_eq!(web.request(&format!("GET {}", web.base), &[host, ("Cookie", &cookies)], "").status, 200);
}

#[test]
fn a_foreign_host_or_origin_is_refused_whatever_the_token() {
    let (team, _model) = Team::manual(&[]);
    let web = serve(&team);
    let (host, cookie, get) = (("Host", &*web.host), ("Cookie", &*web.cookie), format!("GET {}", web.base));
    for name in
        ["example.com", "localhost.example.com:80", "127.0.0.1.example.com", "localhost:80@example.com", ""]
    {
        assert_eq!(web.request(&get, &[("Host", name), cookie], "").status, 403, "{name}");
        assert_eq!(web.request(&format!("GET {}", web.entrance), &[("Host", name)], "").status, 403);
    }
    // As at the near end of a tunnel.
    assert_eq!(web.request(&get, &[("Host", "localhost:9000"), cookie], "").status, 200);

    let (post, form) = (format!("POST {}task-1", web.base), "op=task+pause&task=task-1");
    for origin in ["http://example.com", "http://127.0.0.1:1", "null", &format!("https://{}", web.host)] {
        assert_eq!(web.request(&post, &[host, cookie, ("Origin", origin)], form).status, 403, "{origin}");
        assert_eq!(web.request(&get, &[host, cookie, ("Origin", origin)], "").status, 403, "{origin}");
    }
    let own = ("Origin", &*format!("http://{}", web.host));
    assert_eq!(web.request(&post, &[host, cookie], form).status, 403);
    assert_eq!(web.request(&post, &[host, own], form).status, 401);
    page(&web, &format!("task-1?{form}"));
    assert_eq!(team.show()["status"], "active");

    // As without a script.
    let done = web.request(&post, &[host, cookie, own], form);
    assert_eq!((done.status, done.header("location")), (303, &*format!("{}task-1", web.base)));
    assert_eq!(team.show()["status"], "paused");
}

#[test]
fn bad_addresses_forms_and_ports_get_errors_that_name_the_cause() {
    let (team, _model) = Team::manual(&[]);
    let web = serve(&team);
    for path in ["task-9", "task-1/work-9", "task-1/run-9", "task-1/x", "sessions/none", "../tenon.db", "%ff"]
    {
        let response = web.get(path);
        assert!(
            response.status == 404 && response.body.contains("Back to the tasks"),
            "{path}: {response:?}"
        );
    }
    assert_eq!(web.get("?status=odd").status, 400);
    page(&web, "task-1?event=0&messages=99999999999");
    page(&web, "task-1/delivery?page=0");
    holds(&page(&web, "new?path=/"), &["notice bad", "Git"]);

    let refusal = |operation, fields: &[_]| web.post(operation, fields)["error"].to_string();
    holds(&refusal("task update", &[("task", TASK), ("max_tokens", "many")]), &["invalid_input", "many"]);
    holds(&refusal("task decision add", &[("task", TASK), ("text", " ")]), &["invalid_input", "TEXT"]);
    holds(&refusal("project remove", &[("name", "my-project")]), &["invalid_input"]);
    holds(&refusal("rm", &[]), &["unknown_operation"]);
    holds(&submit(&web, "task-1/delivery", "task cancel", &[("task", "--help")]), &["invalid_input"]);

    let port = web.host.rsplit(':').next().unwrap();
    assert_eq!(team.tenon(&["web", "--port", port]).exits(1).error()["code"], "port_unavailable");
}

#[test]
fn markup_script_links_and_huge_lines_stay_text() {
    const HOSTILE: &str = "\"><img src=x onerror=a()></title></svg><script>b()</script> [c](javascript:d())";
    let team = Team::new();
    let _model = team.serve(tenon_testkit::ScriptedModel::start(|request| match request.tool_results.len() {
        0 => crate::world::bash(&format!(
            r"printf '%s\n\033[2J\342\200\256\n' '{HOSTILE}' | tee '<img onerror=e()>.html'; head -c 3000000 /dev/zero | tr '\0' W > wide"
        )),
        _ => tenon_testkit::Answer::text(format!("{HOSTILE}\u{202e}{}", "W".repeat(500_000))),
    }));
    team.task(&["start", HOSTILE, "--manual", "--tag", HOSTILE]);
    team.task(&["work", "create", TASK, "--title", HOSTILE, "--objective", HOSTILE, "--accept", HOSTILE]);
    team.wait(&team.dispatch("task-1/work-1"));
    team.task(&["decision", "add", TASK, HOSTILE, "--reason", HOSTILE]);
    team.task(&["question", "ask", TASK, HOSTILE, "--option", HOSTILE]);
    let web = serve(&team);
    let echoed = "%22%3E%3Cimg+src%3Dx";
    let searches =
        [format!("sessions?q={echoed}"), format!("?tag={echoed}"), format!("task-1/run-1?q={echoed}")];
    let paths =
        ["", "task-1", "task-1/delivery", "task-1/work-1", "task-1/run-1", "task-1/run-1/diff", "sessions"];
    for path in paths.into_iter().chain(searches.iter().map(String::as_str)) {
        let page = page(&web, path);
        holds(&page, &["&lt;img src=x"]);
        lacks(&page, &["<img src=x", "<img onerror", "<script>", "href=\"javascript", "\x1b", "\u{202e}"]);
        assert!(page.len() < 300_000, "{path} has {} bytes", page.len());
    }
    holds(&page(&web, "task-1/work-1"), &["&lt;img onerror=e()&gt;.html", "2998000 more bytes", "\\u{202e}"]);
}
