//! The README's pictures. That of the terminal is the real binary in a pseudo-terminal, against a scripted model, drawn as SVG.

use std::fmt::Write as _;
use std::fs;
use std::process::Command;

use serde_json::json;
use tenon_testkit::{Answer, Api, ScriptedModel, Terminal};
use vt100::{Cell, Color, Screen};

use crate::interop::web::SCREENS;
use crate::{Result, build_tenon, install, workspace};

const SIZE: (u16, u16) = (88, 40);
const CELL: (f32, f32) = (8.4, 18.0);
const BORDER: f32 = 16.0;
const TEXT: &str = "#e2e4e9";
const PALETTE: [&str; 8] =
    ["#16181d", "#f47067", "#6bc46d", "#dab04e", "#6cb6ff", "#dcbdfb", "#56d4dd", TEXT];

const PRICE: &str = "\
# The price in cents after a discount in percent.
discounted() {
    echo $(($1 + $1 * $2 / 100))
}
";
const TEST: &str = ". ./price.sh\ngot=$(discounted 2000 25)\n[ $got = 1500 ] || { echo \"discounted: wanted 1500, got $got\"; exit 1; }\n";

pub fn run(arguments: &[String]) -> Result {
    match arguments {
        [] => terminal(),
        [name] if name == "web" => web(),
        _ => Err("the only argument is `web`".into()),
    }
}

/// The browser's scenarios take it on their way.
fn web() -> Result {
    if !Command::new(std::env::current_exe()?).args(["interop", "web"]).status()?.success() {
        return Err("the browser's scenarios failed".into());
    }
    let (screens, path) = (install::cache().join(SCREENS), workspace().join("docs/web.png"));
    fs::copy(screens.join("readme.png"), &path)?;
    println!("Wrote {}", path.display());
    Ok(())
}

fn terminal() -> Result {
    let (binary, home) = (build_tenon("dev")?, tempfile::tempdir()?);
    let project = home.path().canonicalize()?.join("shop");
    fs::create_dir(&project)?;
    fs::write(project.join("price.sh"), PRICE).and_then(|()| fs::write(project.join("test.sh"), TEST))?;
    let model = ScriptedModel::play(vec![
        Answer::call("Bash", json!({"command": "sh test.sh"})),
        Answer::calls([("Search", json!({"pattern": "discounted"})), ("Read", json!({"path": "price.sh"}))]),
        Answer::call("Edit", json!({"path": "price.sh", "find": "$1 + $1", "replace": "$1 - $1"}))
            .with_text("`discounted` **adds** the discount to the price, where it should take it off."),
    ]);
    let mut command = Command::new(binary);
    command.current_dir(&project).env("HOME", project.with_file_name("")).env("PATH", "/usr/bin:/bin");
    command.args(["--allow-command", "--adapter", "chat-completions", "--model", "scripted", "--endpoint"]);
    let terminal = Terminal::run(command.arg(model.url(Api::Chat)), SIZE.0, SIZE.1);
    terminal.press_at("Ask anything", "why does the test fail? fix it\r");
    let screen = terminal.until("it asks", |screen| screen.contents().contains("Esc stops the turn"));
    let path = workspace().join("docs/terminal.svg");
    fs::write(&path, svg(&screen)?)?;
    println!("Wrote {}", path.display());
    Ok(())
}

fn svg(screen: &Screen) -> Result<String> {
    let rows = screen.contents().trim_end().lines().count() as u16;
    let (width, height) =
        (f32::from(SIZE.0) * CELL.0 + 2.0 * BORDER, f32::from(rows) * CELL.1 + 2.0 * BORDER);
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {width:.0} {height:.0}' width='{width:.0}' font-size='14' \
         font-family='ui-monospace,Menlo,Consolas,DejaVu Sans Mono,monospace' style='white-space:pre'>\n\
         <rect width='100%' height='100%' rx='8' fill='{}'/>\n",
        PALETTE[0]
    );
    for row in 0..rows {
        let cells: Vec<_> =
            (0..SIZE.0).filter_map(|column| Some((column, screen.cell(row, column)?))).collect();
        let is_blank = |cell: &Cell| cell.contents().trim().is_empty();
        for word in cells.chunk_by(|(_, a), (_, b)| style(a) == style(b) && !is_blank(a) && !is_blank(b)) {
            let [(column, first), ..] = word else { continue };
            let text: String = word.iter().map(|(_, cell)| cell.contents().trim()).collect();
            let (x, y) = (BORDER + f32::from(*column) * CELL.0, BORDER + (f32::from(row) + 0.75) * CELL.1);
            if !text.is_empty() {
                let text = text.replace('&', "&amp;").replace('<', "&lt;");
                write!(svg, "<text x='{x:.1}' y='{y:.1}' {}>{text}</text>", style(first))?;
            }
        }
        svg.push('\n');
    }
    Ok(svg + "</svg>\n")
}

fn style(cell: &Cell) -> String {
    let colour = match cell.fgcolor() {
        Color::Idx(index) => PALETTE[usize::from(index % 8)],
        Color::Default | Color::Rgb(..) => TEXT,
    };
    let marks = [
        (cell.bold(), " font-weight='bold'"),
        (cell.dim(), " opacity='.6'"),
        (cell.italic(), " font-style='italic'"),
    ];
    format!("fill='{colour}'")
        + &marks.iter().filter(|(is_on, _)| *is_on).map(|(_, mark)| *mark).collect::<String>()
}
