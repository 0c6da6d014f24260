//! Whole numbers, as spreadsheets and people write them.

/// What is wrong with a number, as the end of a sentence that begins with it.
pub type Complaint = &'static str;

const NOT_WHOLE: Complaint = "is not a whole number";
const TOO_LARGE: Complaint = "is too large";
/// The spaces that may separate thousands. Spreadsheets write the two that do not break a line.
const SPACES: [char; 3] = [' ', '\u{a0}', '\u{202f}'];

/// Reads a whole number such as `1024.0`, `1,048,576`, `1 024` or `1.048576E+06`. A number such as
/// `1.000` has two readings, so it is refused unless `decimal` gives the decimal mark.
pub fn whole(text: &str, decimal: Option<char>) -> Result<usize, Complaint> {
    let text = text.trim();
    if text.strip_prefix('-').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit())) {
        return Err("is negative");
    }
    let (digits, places) = match (spelling(text, '.'), spelling(text, ','), decimal) {
        (Some(point), Some(comma), None) if point != comma => {
            return Err(
                "is ambiguous, since its mark may or may not separate thousands: remove it",
            );
        }
        (Some(_), Some(comma), Some(',')) | (None, Some(comma), _) => comma,
        (Some(point), ..) => point,
        (None, None, _) => return Err(NOT_WHOLE),
    };
    if digits.bytes().all(|digit| digit == b'0') {
        return Ok(0);
    }
    let Ok(places) = usize::try_from(places) else {
        return Err("may have been rounded: format the column to show every digit");
    };
    let (units, fraction) = digits.split_at(digits.len().saturating_sub(places));
    if fraction.bytes().any(|digit| digit != b'0') {
        return Err(NOT_WHOLE);
    }
    units.parse().map_err(|_| TOO_LARGE)
}

/// The decimal mark that these numbers show to be in use, or `usual` if they show none.
pub fn decimal_mark<'a>(
    numbers: impl Iterator<Item = &'a str>,
    usual: Option<char>,
) -> Option<char> {
    let mut marks = numbers.filter_map(|text| match ['.', ','].map(|x| spelling(text.trim(), x)) {
        [Some(_), None] => Some('.'),
        [None, Some(_)] => Some(','),
        _ => None,
    });
    let Some(first) = marks.next() else { return usual };
    marks.all(|mark| mark == first).then_some(first)
}

/// The digits of `text`, and how many come after the units, if it is a number with this decimal mark.
fn spelling(text: &str, decimal: char) -> Option<(String, i64)> {
    let (mantissa, exponent) = match text.split_once(['e', 'E']) {
        Some((mantissa, exponent)) => (mantissa, Some(exponent.parse::<i32>().ok()?)),
        None => (text, None),
    };
    let (units, fraction) = mantissa.split_once(decimal).unwrap_or((mantissa, ""));
    let thousands = if decimal == '.' { ',' } else { '.' };
    let groups = Vec::from_iter(units.split(|c| c == thousands || SPACES.contains(&c)));
    let grouped_well = match groups[..] {
        [first, ref middle @ .., last] => {
            middle.iter().all(|group| group.len() == 3)
                && (1..=3).contains(&first.len())
                && !first.starts_with('0')
                && last.len() == 3
                && exponent.is_none()
        }
        _ => !units.is_empty(),
    };
    let digits = groups.concat() + fraction;
    let places = fraction.len() as i64 - i64::from(exponent.unwrap_or(0));
    (grouped_well && digits.bytes().all(|digit| digit.is_ascii_digit())).then_some((digits, places))
}

/// Reads a count of bytes such as `1048576` or `1.5MiB`, for an option of a program.
pub fn bytes(text: &str) -> Result<usize, String> {
    let number = text.trim().trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit = text.trim()[number.len()..].to_ascii_lowercase();
    let scale = match unit.as_bytes() {
        b"" | b"b" | b"bytes" => return whole(number, None).map_err(|why| format!("it {why}")),
        [prefix, rest @ ..] => match (b"kmgt".iter().position(|x| x == prefix), rest) {
            (Some(power), b"ib") => 1024u128.pow(power as u32 + 1),
            (Some(power), b"b") => 1000u128.pow(power as u32 + 1),
            _ => return Err("the units are KiB, MiB, GiB, TiB, kB, MB, GB and TB".into()),
        },
    };
    let plain = spelling(number.trim(), '.').filter(|_| !number.contains([',', 'e', 'E']));
    let (digits, places) = plain.ok_or("write a number before the unit, as in 1.5MiB")?;
    let scaled = || {
        let bytes = digits.parse::<u128>().ok()?.checked_mul(scale)?;
        usize::try_from(bytes / 10u128.checked_pow(places as u32)?).ok()
    };
    scaled().ok_or(format!("it {TOO_LARGE}"))
}
