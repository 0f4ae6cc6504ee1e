// sppark's Pasta header includes a file of this name for host arithmetic, of which we use none.
#pragma once

struct pallas_mont;
struct vesta_mont;
