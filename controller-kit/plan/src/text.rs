//! Messages for conditions and Events.

/// Clouds' messages can be whole pages, and an Event holds 1 KiB. They end up in logs and terminals, so
/// they keep no control character but line ends.
pub fn shorten(mut message: String) -> String {
    const LONGEST: usize = 1000;
    if message.len() > LONGEST {
        message.truncate(message.floor_char_boundary(LONGEST));
        message.push('…');
    }
    let is_unfit = |c: char| c.is_control() && c != '\n';
    if message.contains(is_unfit) {
        message = message.replace(is_unfit, " ");
    }
    message
}

/// The first few of `items`, and how many more there are.
pub fn some_of(items: impl IntoIterator<Item: ToString>, separator: &str) -> String {
    const SHOWN: usize = 3;
    let mut items = items.into_iter();
    let shown: Vec<_> = items.by_ref().take(SHOWN).map(|it| it.to_string()).collect();
    match (shown.join(separator), items.count()) {
        (shown, 0) => shown,
        (shown, more) => format!("{shown}{separator}and {more} more"),
    }
}
