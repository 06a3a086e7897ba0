//! Text for people: tones, columns and wrapping. All of it is made harmless to a terminal here.

use clap::builder::styling::{AnsiColor, Style};
use jiff::Timestamp;

/// Where paragraphs wrap.
const WIDTH: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tone {
    Plain,
    Strong,
    Faint,
    Good,
    Warning,
    Bad,
}

impl Tone {
    pub fn of(self, text: impl AsRef<str>) -> Line {
        Line::default().and(self, text)
    }

    fn style(self) -> Style {
        match self {
            Self::Plain => Style::new(),
            Self::Strong => Style::new().bold(),
            Self::Faint => Style::new().dimmed(),
            Self::Good => AnsiColor::Green.on_default(),
            Self::Warning => AnsiColor::Yellow.on_default(),
            Self::Bad => AnsiColor::Red.on_default(),
        }
    }
}

/// Whether a terminal might act on it, or reorder the text around it.
pub fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text` on one line, with what a terminal would act on spelled out.
pub fn sanitize(text: &str) -> String {
    let mut clean = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\n' | '\r' | '\t' => clean.push(' '),
            _ if is_unsafe(c) => clean.extend(c.escape_unicode()),
            _ => clean.push(c),
        }
    }
    clean
}

/// A line, or a cell of a table.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Line(Vec<(Tone, String)>);

impl<T: AsRef<str>> From<T> for Line {
    fn from(text: T) -> Self {
        Tone::Plain.of(text)
    }
}

impl Line {
    pub fn and(mut self, tone: Tone, text: impl AsRef<str>) -> Self {
        self.0.extend(Some((tone, sanitize(text.as_ref()))).filter(|(_, text)| !text.is_empty()));
        self
    }

    pub fn then(mut self, rest: Self) -> Self {
        self.0.extend(rest.0);
        self
    }

    /// Adds `rest`, after a semicolon if both say something.
    pub fn also(self, rest: Self) -> Self {
        let separator = if self.0.is_empty() || rest.0.is_empty() { "" } else { "; " };
        self.and(Tone::Plain, separator).then(rest)
    }

    fn width(&self) -> usize {
        self.0.iter().map(|(_, text)| text.chars().count()).sum()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Page(Vec<Line>);

impl<T: Into<Line>> From<T> for Page {
    fn from(line: T) -> Self {
        Self(vec![line.into()])
    }
}

impl Page {
    pub fn line(&mut self, line: impl Into<Line>) {
        self.0.push(line.into());
    }

    pub fn prepend(&mut self, line: impl Into<Line>) {
        self.0.insert(0, line.into());
    }

    pub fn append(&mut self, rest: Self) {
        self.0.extend(rest.0);
    }

    /// An empty line, unless the page is empty or ends in one.
    pub fn gap(&mut self) {
        if self.0.last().is_some_and(|line| line.width() > 0) {
            self.line("");
        }
    }

    /// `text` after `lead`, wrapped so that it hangs beside it.
    pub fn paragraph(&mut self, lead: impl Into<Line>, text: &str) {
        let mut line = lead.into();
        let indent = line.width();
        for word in text.split_whitespace() {
            if line.width() > indent && line.width() + 1 + word.chars().count() > WIDTH {
                self.line(std::mem::replace(&mut line, " ".repeat(indent).into()));
            }
            let space = if line.width() > indent { " " } else { "" };
            line = line.and(Tone::Plain, format!("{space}{word}"));
        }
        self.line(line);
    }

    /// Remarks at the foot of the page.
    pub fn notes(&mut self, notes: &[String]) {
        if !notes.is_empty() {
            self.gap();
        }
        notes.iter().for_each(|note| self.paragraph(Tone::Warning.of("Note: "), note));
    }

    /// Aligned columns. One that is empty in every row is left out; no rows, no table.
    pub fn table<const N: usize>(&mut self, heads: [&str; N], rows: Vec<[Line; N]>) {
        if rows.is_empty() {
            return;
        }
        self.gap();
        let widest = |i: usize| rows.iter().map(|row| row[i].width()).max().unwrap_or(0);
        let widths: [usize; N] =
            std::array::from_fn(|i| if widest(i) == 0 { 0 } else { widest(i).max(heads[i].len()) });
        for row in std::iter::once(heads.map(|head| Tone::Faint.of(head))).chain(rows) {
            let mut line = Line::default();
            let mut column = 0_usize;
            for (cell, width) in row.into_iter().zip(widths).filter(|(_, width)| *width > 0) {
                if cell.width() > 0 {
                    let padding = " ".repeat(column - line.width());
                    line = line.and(Tone::Plain, padding).then(cell);
                }
                column += width + 2;
            }
            self.line(line);
        }
    }

    /// Cuts the page down to a screen's height.
    pub fn clip(&mut self, rows: usize) {
        if self.0.len() > rows {
            let kept = rows.saturating_sub(1);
            let rest = count(self.0.len() - kept, "more line");
            self.0.truncate(kept);
            self.line(Tone::Faint.of(format!("… {rest}")));
        }
    }

    pub fn render(&self, colour: bool) -> String {
        let span = |(tone, text): &(Tone, String)| {
            let style = if colour { tone.style() } else { Style::new() };
            format!("{style}{text}{style:#}")
        };
        self.0.iter().map(|line| line.0.iter().map(span).collect::<String>() + "\n").collect()
    }
}

/// `1 pod`, `2 pods`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The first `most` of `items`, and how many more there are.
pub fn some_of(items: &[impl AsRef<str>], most: usize) -> String {
    let shown = items.iter().take(most).map(AsRef::as_ref).collect::<Vec<_>>().join(", ");
    match items.len().saturating_sub(most) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// How long ago it was, as `45s`, `12m`, `3h5m` or `9d`.
pub fn age(since: Timestamp, now: Timestamp) -> String {
    let seconds = (now.as_second() - since.as_second()).max(0);
    let (minutes, hours) = (seconds / 60, seconds / 3600);
    match seconds {
        ..120 => format!("{seconds}s"),
        _ if hours < 2 => format!("{minutes}m"),
        _ if hours < 8 => format!("{hours}h{}m", minutes % 60),
        _ if hours < 48 => format!("{hours}h"),
        _ => format!("{}d", hours / 24),
    }
}

/// A progress bar, which is full only when all is done and empty only when nothing is.
pub fn bar(done: usize, wanted: usize) -> Line {
    const CELLS: usize = 10;
    let (full, tone) = match done {
        0 => (0, Tone::Faint),
        _ if done >= wanted => (CELLS, Tone::Good),
        _ => ((done * CELLS / wanted).max(1), Tone::Warning),
    };
    let cells = tone.of("█".repeat(full)).and(Tone::Faint, "░".repeat(CELLS - full));
    cells.and(Tone::Plain, format!(" {done}/{wanted}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_that_a_terminal_acts_on_gets_through() {
        let page = Page::from("a\x1b[2J\u{9b}b\r\nc\u{202e}é");
        assert_eq!(page.render(true), "a\\u{1b}[2J\\u{9b}b  c\\u{202e}é\n");
    }

    #[test]
    fn columns_line_up_whatever_their_colour_and_empty_ones_go() {
        let mut page = Page::default();
        let rows = vec![
            [Tone::Bad.of("├─ long"), "".into(), "x".into()],
            ["b".into(), "".into(), "".into()],
        ];
        page.table(["A", "B", "C"], rows);
        assert_eq!(page.render(false), "A        C\n├─ long  x\nb\n");
        assert!(page.render(true).contains("\x1b[31m├─ long\x1b[0m  x"));
    }

    #[test]
    fn a_bar_is_full_only_when_done_and_empty_only_at_nothing() {
        let drawn = |done, wanted| Page::from(bar(done, wanted)).render(false);
        assert_eq!(drawn(999, 1000), "█████████░ 999/1000\n");
        assert_eq!(drawn(1, 1000), "█░░░░░░░░░ 1/1000\n");
        assert_eq!(drawn(0, 0), "░░░░░░░░░░ 0/0\n");
        assert_eq!(drawn(2, 0), "██████████ 2/0\n");
    }
}
