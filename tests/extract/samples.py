"""Writes the documents that the tests read."""

import io
import zipfile
import zlib

from PIL import Image, ImageDraw, ImageFont

HELVETICA = b"<</Type/Font/Subtype/Type1/BaseFont/Helvetica/Encoding/WinAnsiEncoding>>"
# A font that is not in the file. Each code is the UTF-16 unit that it stands for.
UNEMBEDDED = (
    b"<</Type/Font/Subtype/Type0/BaseFont/%(name)s/Encoding/Identity-%(direction)s/ToUnicode %(map)d 0 R"
    b"/DescendantFonts[<</Type/Font/Subtype/CIDFontType2/BaseFont/%(name)s/FontDescriptor<</Flags 4>>"
    b"/CIDSystemInfo<</Registry(Adobe)/Ordering(Identity)/Supplement 0>>>>]>>"
)


class Pdf:
    def __init__(self):
        self.objects = [b"", b""]
        self.kids = []

    def add(self, body):
        self.objects.append(body)
        return len(self.objects)

    def stream(self, data, entries=b""):
        data = zlib.compress(data)
        return self.add(
            b"<<%s/Filter/FlateDecode/Length %d>>stream\n%s\nendstream" % (entries, len(data), data)
        )

    def page(self, content, font=HELVETICA, picture=None, entries=b""):
        resources = b"/Font<</F %s>>" % font
        if picture:
            size = (
                b"/Subtype/Image/Width %d/Height %d/ColorSpace/DeviceGray/BitsPerComponent 8" % picture.size
            )
            resources += b"/XObject<</I %d 0 R>>" % self.stream(picture.tobytes(), size)
            content = b"q 300 0 0 200 0 0 cm /I Do Q " + content
        box = b"300 200" if picture else b"612 792"
        body = b"<</Type/Page/Parent 2 0 R/MediaBox[0 0 %s]/Resources<<%s>>/Contents %d 0 R%s>>"
        self.kids.append(self.add(body % (box, resources, self.stream(content), entries)))
        return self

    def unembedded_font(self, text, name=b"Missing", direction=b"H"):
        """A font for `text`, and a function that spells a part of `text` in it."""
        codes = {character: code for code, character in enumerate(dict.fromkeys(text), 1)}
        pairs = " ".join(f"<{code:04x}> <{utf16(character).hex()}>" for character, code in codes.items())
        cmap = f"begincmap 1 begincodespacerange <0000> <FFFF> endcodespacerange {len(codes)} beginbfchar"
        number = self.stream(f"{cmap} {pairs} endbfchar endcmap".encode())
        font = UNEMBEDDED % {b"name": name, b"direction": direction, b"map": number}
        return font, lambda part: b"<%s>" % "".join(f"{codes[character]:04x}" for character in part).encode()

    def bytes(self, info=None, catalog=b"", trailer=b""):
        kids = b" ".join(b"%d 0 R" % kid for kid in self.kids)
        self.objects[0] = b"<</Type/Catalog/Pages 2 0 R%s>>" % catalog
        self.objects[1] = b"<</Type/Pages/Count %d/Kids[%s]>>" % (len(self.kids), kids)
        if info:
            values = b"".join(
                b"/%s<%s>" % (key.encode(), value.hex().encode()) for key, value in info.items()
            )
            trailer += b"/Info %d 0 R" % self.add(b"<<%s>>" % values)
        out, offsets = io.BytesIO(), []
        out.write(b"%PDF-1.4\n")
        for number, body in enumerate(self.objects, 1):
            offsets.append(b"%010d 00000 n \n" % out.tell())
            out.write(b"%d 0 obj\n%s\nendobj\n" % (number, body))
        start, size = out.tell(), len(offsets) + 1
        out.write(b"xref\n0 %d\n0000000000 65535 f \n%s" % (size, b"".join(offsets)))
        out.write(b"trailer<</Size %d/Root 1 0 R%s>>\nstartxref\n%d\n%%%%EOF\n" % (size, trailer, start))
        return out.getvalue()


def utf16(text):
    return text.encode("utf-16-be", "surrogatepass")


def lines(text):
    shown = b" 0 -14 Td ".join(b"<%s> Tj" % line.encode("cp1252").hex().encode() for line in text.split("\n"))
    return b"BT /F 11 Tf 50 740 Td %s ET" % shown


def pdf(*pages, info=None):
    document = Pdf()
    for text in pages:
        document.page(lines(text))
    return document.bytes(info)


def unicode_pdf(text, font_name=b"Missing", glyph_by_glyph=False):
    document = Pdf()
    font, spell = document.unembedded_font(text, font_name)
    glyphs = b" ".join(b"%s Tj" % spell(part) for part in (text if glyph_by_glyph else [text]))
    return document.page(b"BT /F 12 Tf 50 740 Td %s ET" % glyphs, font).bytes()


def encrypted_pdf():
    lock = b"/Encrypt<</Filter/Standard/V 1/R 2/P -4/O<%s>/U<%s>>>/ID[<00><00>]" % (b"ab" * 32, b"cd" * 32)
    return Pdf().page(lines("secret")).bytes(trailer=lock)


def picture(text, mode="L", paper="white"):
    drawn = Image.new(mode, (900, 600), paper)
    ImageDraw.Draw(drawn).text((60, 200), text, fill="black", font=ImageFont.load_default(56))
    return drawn


def saved(drawn, kind, **options):
    out = io.BytesIO()
    drawn.save(out, kind, **options)
    return out.getvalue()


def scanned_pdf(text):
    return Pdf().page(lines("typed page")).page(b"", picture=picture(text)).bytes()


def zipped(parts):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return out.getvalue()


def paragraph(*runs):
    return "<w:p>{}</w:p>".format(
        "".join(f"<w:r>{r if r[0] == '<' else f'<w:t>{r}</w:t>'}</w:r>" for r in runs)
    )


def docx(body, core="<dc:title>Minutes</dc:title>", footnote=None):
    def relationships(targets):
        listed = "".join(f'<Relationship Type="urn:x/{kind}" Target="{to}"/>' for kind, to in targets.items())
        return f"<Relationships>{listed}</Relationships>"

    spaces = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main" xmlns:mc="urn:mc"'
    parts = {
        "_rels/.rels": relationships({"officeDocument": "/word/document.xml", "core-properties": "core.xml"}),
        "core.xml": f'<core xmlns:dc="http://purl.org/dc/elements/1.1/">{core}</core>',
        "word/document.xml": f"<w:document {spaces}><w:body>{body}</w:body></w:document>",
    }
    if footnote:
        parts["word/_rels/document.xml.rels"] = relationships({"footnotes": "notes.xml"})
        parts["word/notes.xml"] = f"<w:footnotes {spaces}>{paragraph(footnote)}</w:footnotes>"
    return zipped(parts)
