"""A line plot as SVG, so that the example needs nothing but Python."""


def line(points, x_label, y_label):
    xs, ys = zip(*points)
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(scale(xs, 60, 460), scale(ys, 280, 20)))
    return f"""<svg xmlns="http://www.w3.org/2000/svg" width="480" height="320" font-family="sans-serif"
     font-size="12">
  <rect width="480" height="320" fill="white"/>
  <path d="M60 20V280H460" fill="none" stroke="#888"/>
  <polyline points="{path}" fill="none" stroke="#1f6feb" stroke-width="1.5"/>
  <g text-anchor="middle">
    <text x="60" y="296">{min(xs):.3g}</text><text x="460" y="296">{max(xs):.3g}</text>
    <text x="260" y="310">{x_label}</text>
  </g>
  <g text-anchor="end">
    <text x="54" y="284">{min(ys):.3g}</text><text x="54" y="24">{max(ys):.3g}</text>
    <text x="54" y="154">{y_label}</text>
  </g>
</svg>
"""


def scale(values, start, end):
    low, extent = min(values), max(values) - min(values) or 1
    return [start + (end - start) * (value - low) / extent for value in values]
